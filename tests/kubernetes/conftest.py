import pytest

from tests.support.api_server import StandIn


@pytest.fixture
def server(tmp_path):
    with StandIn(tmp_path) as server:
        yield server
