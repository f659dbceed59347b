import pytest

from tests.kubernetes.stand_in import StandIn


@pytest.fixture
def server(tmp_path):
    with StandIn(tmp_path) as server:
        yield server
