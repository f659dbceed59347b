import pytest

from tests.support.daemon import SimulatedDaemon


@pytest.fixture
def start(tmp_path):
    started = []

    def start(world, **settings):
        started.append(SimulatedDaemon(world, tmp_path, **settings))
        return started[-1]

    yield start
    for daemon in started:
        daemon.runtime.close()
