import pytest

from tests.support.lab import Lab


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(servers):
    servers.reset()
    yield servers
    servers.stop_daemons()
    servers.kubelets.sync()
    assert servers.aws.door.beyond_the_iam_policy() == set()
    assert servers.kubelets.harm == [], "an instance ended while it ran pods"
