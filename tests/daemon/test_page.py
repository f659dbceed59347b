import re
import time

from clusterman.daemon.page import Page
from clusterman.errors import StorageError
from clusterman.simulator.world import World
from tests.support.builders import *


def test_the_page_follows_its_own_kind_of_decision_and_outlives_the_store(monkeypatch):
    world = World(start=time.time() - 600)
    world.add_group("a", 2, allocatable=size())
    page = Page(world.pool, world.store, dry_run=False)
    assert "No decision is recorded yet" in page.render()
    minutes(world, 2, Asks(cpus=5.6))
    page.render()
    minutes(world, 5, Asks(cpus=14))
    plan(world, Asks(cpus=140))
    html = page.render()
    assert (html.count("target 2 to 5"), "to 50" in html) == (1, False)

    def levels(name):
        """On an axis from 0 to 6."""
        path = re.search(rf'<path class="{name}" d="([^"]*)', html)[1]
        return [round((236 - float(y)) / 226 * 6, 1) for y in re.findall(r"V([\d.]+)", path)][:7]

    assert levels("demand") == [1.4, 1.4, 3.5, 3.5, 3.5, 3.5, 3.5]
    assert levels("target") == [2, 2, 5, 5, 5, 5, 5]
    assert levels("capacity") == [2, 2, 2, 2, 5, 5, 5]

    def broken(*arguments):
        raise StorageError("<disk> is full")

    monkeypatch.setattr(world.store, "records", broken)
    assert re.search("&lt;disk&gt; is full.*target 2 to 5", page.render())
