import pytest

from clusterman.simulator.world import World
from tests.support.builders import *
from tests.support.in_process import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Its daemon has held 3 nodes for two minutes, removed the third, and then held 2."""
    monkeypatch.setattr(World, "node_name", staticmethod(lambda id: f"ip-{int(id[2:], 16)}.ec2.internal"))
    site = Site(tmp_path, 3, minutes_ago=5)
    run_on(site.world, nodes(site.world)[:2], 2.8)
    site.cycles = minutes(site.world, 2, Asks(cpus=8.4)) + minutes(site.world, 3)
    return site
