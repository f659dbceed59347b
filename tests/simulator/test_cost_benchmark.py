"""The cost benchmark's own arithmetic, on a catalogue and a day that are small enough to check by hand."""

import pytest

from benchmarks.cost import Score, meets_target, seeds_of, with_settings
from benchmarks.cost_play import Game, policy_for
from benchmarks.cost_workloads import MIB, App, lower_bound
from clusterman.core.resources import CPU, MEMORY, PODS
from clusterman.simulator.instance_types import SimulatedType

TYPES = {
    name: SimulatedType(name, {CPU: millicpus, MEMORY: 65_536 * MIB, PODS: 110}, price)
    for name, millicpus, price in (("small", 2300, 1.0), ("large", 8300, 3.0))
}
MET = Score(1.05, 100, 10, 0, 0, 0, 1, 1)


@pytest.mark.parametrize(("rule", "cost"), [("", 3 + 1), ("apart", 5)])
def test_the_lower_bound_buys_whole_instances_with_room_for_the_daemon(rule, cost):
    assert lower_bound(TYPES.values(), [App("web", 2000, 100, (5,), rule)], 0) == pytest.approx(cost)


def test_a_day_is_scored_by_the_instances_that_remain_in_each_phase():
    apps = [App("web", 8000, 100, (1, 3, 1, 2))]
    run = Game("catalogue", policy_for("catalogue"), TYPES, apps, seed=1).play()
    assert [phase.cost for phase in run.phases] == [3, 9, 3, 6]
    assert Score.of(run, [3, 9, 3, 6 / 16]).over_bound == pytest.approx(2)


@pytest.mark.parametrize(
    "miss", [{"over_bound": 1.11}, {"evictions": 191}, {"waiting": 1}, {"lost": 1}, {"settled": 0.9}]
)
def test_any_miss_fails_the_target(miss):
    assert meets_target("catalogue", "services", MET)
    assert not meets_target("catalogue", "services", MET._replace(**miss))


def test_seeds_are_a_list_of_ranges():
    assert seeds_of("1-3,7") == [1, 2, 3, 7]


def test_a_setting_changes_the_policy():
    assert with_settings(policy_for("groups"), ["consolidation.after_seconds=7"]).consolidation.after_seconds == 7


def test_an_unknown_setting_is_refused():
    with pytest.raises(ValueError, match="no field"):
        with_settings(policy_for("groups"), ["consolidation.after=7"])
