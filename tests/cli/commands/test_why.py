"""`why` and `history`, as an operator types them."""

import pytest

from tests.support.builders import *
from tests.support.in_process import Site, records


def test_why_shows_the_daemons_decision_now_or_then(site):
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
    ],
)
def test_a_mistake_lists_the_choices_and_changes_nothing(site, arguments, words):
    before = site.world.cloud.groups()
    assert words in site(*arguments).error
    assert site.world.cloud.groups() == before


def test_why_a_node_warns_that_no_daemon_would_act(tmp_path):
    result = Site(tmp_path, 1)("why", "node/node-001")
    assert "is chosen for removal" in result.stdout
    assert "none may act on this" in result.stderr
