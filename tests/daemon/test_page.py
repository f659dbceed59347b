import re
import subprocess
import sys
import time

import pytest
from msgspec import structs

from clusterman.core.plan import Reason
from clusterman.daemon.page import Page
from clusterman.errors import StorageError
from clusterman.simulator.world import World
from tests.support.builders import *


@pytest.fixture
def world():
    world = World(start=time.time() - 600)
    world.add_group("a", 2, allocatable=size())
    return world


@pytest.fixture
def page(world):
    """A page that is read once during seven cycles. After those comes a dry run, which it must ignore."""
    page = Page(world.pool, world.store, dry_run=False)
    minutes(world, 2, Asks(cpus=5.6))
    page.render()
    minutes(world, 5, Asks(cpus=14))
    plan(world, Asks(cpus=140))
    return page


def test_the_page_before_the_first_decision(world):
    assert "No decision is recorded yet" in Page(world.pool, world.store, dry_run=False).render()


def test_a_live_page_lists_each_live_decision_once_and_no_dry_run(page):
    html = page.render()
    assert html.count("target 2 to 5") == 1
    assert "to 50" not in html


@pytest.mark.parametrize(
    ("series", "expected"),
    [("demand", [1.4, 3.5]), ("target", [2, 5]), ("capacity", [2, 5])],
)
def test_the_chart_draws_each_series_at_the_level_that_its_axis_names(page, series, expected):
    html = page.render()
    level_of = {label: float(y) for y, label in re.findall(r'class="y-label" x="-6" y="([\d.]+)">(\d+)<', html)}
    path = re.search(rf'<path class="{series}" d="([^"]*)', html)[1]
    heights = [level_of["0"] - float(y) for y in re.findall(r"[,V]([\d.]+)", path)[:2]]
    assert [round(height / (level_of["0"] - level_of["1"]), 1) for height in heights] == expected


def test_a_store_error_is_shown_as_text_above_the_last_known_decisions(world, page, monkeypatch):
    def broken(*arguments):
        raise StorageError("<disk> is full")

    page.render()
    monkeypatch.setattr(world.store, "records", broken)
    assert re.search("&lt;disk&gt; is full.*target 2 to 5", page.render(), re.DOTALL)


def test_jinja2_is_not_imported_until_a_page_is_rendered():
    code = "import sys, clusterman.daemon.page, clusterman.simulator.report; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_page_goes_on_after_the_clock_was_a_year_ahead(monkeypatch):
    world = pool(1)
    (record,) = minutes(world, 1)
    page, future = Page(world.pool, world.store, dry_run=False), world.now() + 365 * 86400
    world.store.add_record(structs.replace(record, timestamp=future, reasons=(Reason("setpoint", "from the future"),)))
    monkeypatch.setattr("time.time", lambda: future)
    assert "from the future" in page.render()
    world.store.add_record(structs.replace(record, timestamp=world.now(), reasons=(Reason("setpoint", "from today"),)))
    monkeypatch.setattr("time.time", world.now)
    assert "from today" in page.render()
