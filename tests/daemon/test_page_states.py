"""The status page of a running daemon, while things go wrong."""

import pytest

from clusterman.core.snapshot import Pause
from clusterman.errors import StorageError
from tests.support.builders import add_pending, deploy, pool, run_on, tainted
from tests.support.daemon import SimulatedDaemon, lease
from tests.support.pages import part, rows, text_of


@pytest.fixture
def start(tmp_path, monkeypatch):
    def start(world, **keys):
        monkeypatch.setattr("clusterman.daemon.page.time.time", world.now)
        daemon = SimulatedDaemon(world, tmp_path, **keys)
        daemon.page = daemon.runtime.page.render
        daemon.run_for(5)
        return daemon

    return start


def busy_pool():
    world = pool(2)
    run_on(world, world.cluster.nodes, 2.7)
    return world


def refusing(start):
    world = busy_pool()
    world.faults.deny("set_desired")
    add_pending(world, 3, 2)
    return start(world)


def lock(store, monkeypatch, *methods):
    def locked(*arguments):
        raise StorageError("database is locked")

    for method in methods:
        monkeypatch.setattr(store, method, locked)


def test_a_refused_resize_shows_the_real_desired_capacity_and_the_failure(start):
    daemon = refusing(start)
    daemon.run_for(90)
    ((_, target, desired, change),) = rows(daemon.page(), "groups")
    assert (target, desired) == ("4", "2")
    assert "set_desired" in change
    assert change in text_of(part(daemon.page(), "problems"))


def test_the_failure_goes_when_the_resize_succeeds(start):
    daemon = refusing(start)
    daemon.run_for(90)
    daemon.world.faults.allow("set_desired")
    daemon.run_for(120)
    assert rows(daemon.page(), "groups")[0][2] == str(daemon.world.cloud.by_id["a"].desired) != "2"
    assert part(daemon.page(), "problems") == ""


def test_a_dry_run_shows_the_real_desired_capacity_and_what_it_would_set(start):
    world = busy_pool()
    add_pending(world, 3, 2)
    assert rows(start(world, dry_run=True).page(), "groups") == [["a", "4", "2", "would be set to 4"]]


@pytest.mark.parametrize("methods", [("add_record", "save_memory"), ("add_record", "save_memory", "records", "pause")])
def test_the_page_stays_current_while_the_store_is_locked(start, monkeypatch, methods):
    daemon = start(busy_pool())
    daemon.page()
    lock(daemon.world.store, monkeypatch, *methods)
    add_pending(daemon.world, 3)
    daemon.run_for(60)
    assert text_of(part(daemon.page(), "problems")) == "database is locked"
    assert rows(daemon.page(), "groups")[0][2] == "3"


def test_a_pause_is_shown_at_once_while_aws_is_denied(start):
    daemon = start(busy_pool())
    daemon.world.faults.deny("groups")
    daemon.run_for(60)
    daemon.world.store.set_pause(Pause(daemon.world.now(), reason="an incident"))
    page = daemon.page()
    assert "paused until it is enabled: an incident" in page
    assert "groups" in text_of(part(page, "problems"))
    assert "The figures are from then" in page


def test_a_pause_is_still_shown_when_the_store_cannot_be_read(start, monkeypatch):
    world = busy_pool()
    world.store.set_pause(Pause(world.now(), reason="an incident"))
    daemon = start(world)
    lock(world.store, monkeypatch, "pause")
    assert 'note">the pool is paused until it is enabled: an incident' in daemon.page()


def test_a_refused_reload_is_shown_with_the_other_alerts(start):
    world = busy_pool()
    add_pending(world, 3)
    daemon = start(world, scaling_limits={"max_capacity": 2})
    daemon.configure(autoscaling={"setpoint": 70})
    daemon.run_for(15)
    problems = text_of(part(daemon.page(), "problems"))
    assert "the config was not reloaded" in problems
    assert "max_capacity is 2" in problems


def test_a_standby_says_so(start):
    assert "This replica is a standby" in start(busy_pool(), elector=lease(leading=False)).page()


def draining(start):
    world = pool(2)
    deploy(world, "web", 0.5, 4, grace_seconds=2400)
    return start(world, draining={"draining_time_threshold_seconds": 3600})


def test_a_drain_of_30_cycles_is_one_row(start):
    daemon = draining(start)
    daemon.run_for(1800)
    page, (node,) = daemon.page(), tainted(daemon.world)
    ((name, group, cause, age, pods),) = rows(page, "drains")
    assert (name, group, age, pods) == (node, "a", "30 min", "2")
    assert cause == daemon.records()[0].removals[0].reason.message
    assert len(rows(page, "decisions")) == 2  # its start, and the latest


def test_a_drain_waits_while_aws_is_denied_and_is_gone_when_it_ends(start):
    daemon = draining(start)
    daemon.world.faults.deny("groups")
    daemon.run_for(180)
    assert rows(daemon.page(), "drains")[0][3] == "3 min, waiting"
    daemon.world.faults.allow("groups")
    daemon.run_for(2500)
    assert rows(daemon.page(), "drains") == []


def test_a_failure_that_repeats_is_one_row(start):
    daemon = start(busy_pool())
    daemon.world.faults.deny("groups")
    daemon.run_for(2400)
    ((_, decision),) = rows(daemon.page(), "decisions")
    assert f"({sum(not record.ok for record in daemon.records())} times since" in decision


def test_failures_come_before_many_kinds_of_pending_pod(start):
    world = busy_pool()
    world.faults.deny("set_desired")
    add_pending(world, 3, 5)
    for cpus in range(100, 125):
        add_pending(world, cpus)
    daemon = start(world)
    daemon.run_for(90)
    page = daemon.page()
    details = part(page, "decisions").split("<li")
    assert "set_desired" in details[1]
    assert text_of("<" + details[21]).startswith("and ")
    assert {outcome.partition(":")[0] for _, outcome in rows(page, "pending")} == {"no new node could help"}
    assert text_of(part(page, "pending")).endswith("and 6 more")
