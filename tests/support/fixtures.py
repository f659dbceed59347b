import os

import pytest

from tests.support.lab import aws as lab_aws
from tests.support.lab.processes import Processes


@pytest.fixture(scope="session")
def moto_server(tmp_path_factory):
    processes = Processes(tmp_path_factory.mktemp("moto"), {**os.environ, **lab_aws.ENVIRONMENT})
    try:
        server = lab_aws.Aws(processes)
        yield server
        server.close()
    finally:
        processes.stop()


@pytest.fixture
def moto(moto_server):
    moto_server.reset()
    yield moto_server
    assert moto_server.door.beyond_the_iam_policy() == set()
