"""`why`, `history` and `manage`, as an operator types them."""

import pytest

from clusterman.simulator.world import World
from tests.support.builders import *
from tests.support.in_process import Site, records


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Its daemon has held 3 nodes for two minutes, removed the third, and then held 2."""
    monkeypatch.setattr(World, "node_name", staticmethod(lambda id: f"ip-{int(id[2:], 16)}.ec2.internal"))
    site = Site(tmp_path, 3, minutes_ago=5)
    run_on(site.world, nodes(site.world)[:2], 2.8)
    site.cycles = minutes(site.world, 2, Asks(cpus=8.4)) + minutes(site.world, 3)
    return site


def test_why_gives_the_daemons_decision_now_or_then(site):
    plan(site.world, Asks(cpus=99))
    assert records(site("why", "--json"))[0]["time"] == site.cycles[-1].time
    assert "5.6 cpus requested / 4 per weight / setpoint 0.7 wants 2" in site("why").stdout
    for cycle in site.cycles:
        assert records(site("why", "--at", cycle.time, "--json"))[0]["timestamp"] == cycle.timestamp
    fates = [records(site("why", "node/ip-3", "--at", cycle.time, "--json"))[0]["fate"] for cycle in site.cycles[1:3]]
    assert fates == ["not_mentioned", "removed"]


def test_history_filters(site):
    plan(site.world, Broken())

    def found(*arguments):
        times = [cycle.timestamp for cycle in site.cycles] + [site.world.now()]
        return [times.index(record["timestamp"]) for record in records(site("history", "--json", *arguments))]

    assert found() == [0, 1, 2, 3, 4, 5]
    assert found("--live", "-n", "2") == [3, 4]
    assert found("--since", site.cycles[1].time, "--until", site.cycles[2].time) == [1, 2]
    assert found("--failed") == found("--dry-runs") == found("--reason", "signal_failed") == [5]
    assert (
        found("--changes", "--live") == found("--node", "ip-3") == found("--node", "node/ip-3.ec2.internal") == [2, 3]
    )
    assert found("--node", "ip-1") == []
    assert "did you mean setpoint?" in site("history", "--reason", "set_point").stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["why", "web"], "write node/NAME or pod/NAMESPACE/NAME"),
        (["why", "node/ip-9"], "nodes are ip-1.ec2.internal, ip-2.ec2.internal"),
        (["why", "pod/shop/cart"], "no running or unschedulable pod shop/cart"),
        (["why", "--at", "2d"], "see `clusterman history`"),
        (["history", "--since", "1h", "--until", "2h"], "swap them"),
        (["manage"], "exactly one of"),
        (["manage", "--target-capacity", "1.5", "--yes"], "min, max or a whole number"),
        (["manage", "--mark-stale", "--only", "b", "--yes"], "groups and nodes are a, ip-1"),
    ],
)
def test_a_mistake_gets_the_choices_and_changes_nothing(site, arguments, words):
    before = site.world.cloud.groups()
    assert (words in site(*arguments).error, site.world.cloud.groups()) == (True, before)


def test_why_a_node_warns_that_no_daemon_would_act(tmp_path):
    result = Site(tmp_path, 1)("why", "node/node-001")
    assert ("is chosen for removal" in result.stdout, "none may act on this" in result.stderr) == (True, True)


@pytest.mark.parametrize(("answer", "status", "after"), [("\n", 1, 2), ("", 1, 2), ("no\n", 1, 2), ("Y\n", 0, 6)])
def test_manage_previews_warns_and_goes_ahead_only_on_a_yes(site, answer, status, after):
    result = site("manage", "--target-capacity", "6", input=answer)
    assert (result.exit_code, desired(site.world)) == (status, [after])
    assert "2 now, 6 wanted, 6 planned" in result.stdout
    assert "the signal wants 2, so the next cycle would undo this" in result.stderr


def test_a_dry_run_wins_over_yes_and_says_what_is_out_of_reach(site):
    result = site("manage", "--target-capacity", "min", "--dry-run", "--yes", "--json")
    assert (records(result)[0]["applied_target"], "reaches 2, not 0" in result.stderr) == (2, True)
    site("manage", "--target-capacity", "max", "--dry-run", "--yes")
    assert desired(site.world) == [2]


def test_a_yes_covers_only_what_was_previewed(site, monkeypatch):
    def slow_yes(manager, question):
        site.world.cloud.set_desired("a", 9)
        return True

    monkeypatch.setattr("clusterman.operations.manage.Manager._confirmed", slow_yes)
    result = site("manage", "--target-capacity", "6")
    assert ("has changed since the preview" in result.error, desired(site.world)) == (True, [9])


def test_marking_stale_and_undoing_it(site):
    def stale():
        return [instance.stale for instance in site.world.cloud.by_id["a"].alive]

    (preview,) = records(site("manage", "--mark-stale", "--dry-run", "--json"))
    assert (len(preview["instances"]), preview["next_decision"]["groups"][0]["desired"]) == (2, 4)
    assert stale() == [False, False]
    site("manage", "--mark-stale", "--only", "ip-2", "--yes")
    assert stale() == [False, True]
    site("manage", "--clear-stale", "--only", "a", "--yes")
    assert stale() == [False, False]
