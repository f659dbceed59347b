"""What a dry run, `why` and `history` say about replacements."""

import pytest

from clusterman.core.replacements import Stage
from clusterman.core.resources import CPU, Request
from clusterman.operations.decisions import Filter, search
from clusterman.operations.inspection import PoolInspector, dry_run_of
from clusterman.planner.reports.why import explain_node, explain_pod, node_in_plan
from clusterman.signals import SignalSet, SignalSource
from clusterman.signals.recorded import SavedSignal
from tests.support.builders import codes, message
from tests.support.inspection import manager_of
from tests.support.priced import (
    KINDS,
    PODS_ONLY,
    SMALL,
    abandoned,
    consolidating,
    estate,
    leftover,
    play,
    run,
    stages,
    tight,
    too_small_a_saving,
)

MOVE = "replacing 1 large with 1 small, to save 0.300 an hour for 6 evictions"


def inputs_of(world, policy, signal=PODS_ONLY):
    return PoolInspector(world.pool, policy, manager_of(world), world.store, signal=signal).inputs()


def why_it_stays(world, policy, signal=PODS_ONLY):
    inputs = inputs_of(world, policy, signal)
    found = explain_node(inputs.pool_state(), inputs.decision(), "node-001", inputs.reading)
    return {reason.code: reason.message for reason in found.reasons}


@pytest.mark.parametrize("kind", KINDS)
def test_a_single_dry_run_shows_the_move_that_would_follow_the_wait(kind):
    world = leftover(kind)
    record = world.autoscaler(consolidating(), PODS_ONLY).dry_run()
    assert message(record, "replacement_possible") == f"after the wait, it would start {MOVE} (node-001)"
    assert record.applied_target == 1
    assert dry_run_of(inputs_of(world, consolidating())).reasons == record.reasons


def test_a_single_dry_run_says_why_an_expensive_node_would_stay():
    (node,) = leftover().autoscaler(consolidating(max_tasks_to_kill=0), PODS_ONLY).dry_run().expensive
    assert node.message == "it runs 6 tasks, and max_tasks_to_kill is 0"


@pytest.mark.parametrize("kind", KINDS)
def test_a_dry_run_keeps_showing_its_move_and_never_reports_a_failed_launch(kind):
    world, records = leftover(kind), []
    autoscaler = world.autoscaler(consolidating(), PODS_ONLY)
    for _ in range(8):
        records.append(autoscaler.dry_run())
        world.sleep(60)
    assert {message(record, "replacing") for record in records[1:]} == {f"{MOVE}; launching"}
    assert "replacement_abandoned" not in codes(*records)
    assert world.cloud.launches == 0


def test_why_says_what_turning_consolidation_on_would_save():
    found = why_it_stays(leftover(), tight())["replacement_possible"]
    assert found == f"with consolidation.enabled, the pool could start {MOVE} (node-001)"


def test_why_says_what_a_possible_replacement_waits_for():
    reasons = why_it_stays(leftover(), consolidating())
    assert MOVE in reasons["replacement_possible"]
    assert reasons["consolidation_waits"].endswith("for demand to be steady")


@pytest.mark.parametrize(
    ("settings", "code"),
    [({"min_saving_per_eviction": 0.06}, "saving_too_small"), ({"max_weight_to_add": 0}, "no_cheaper_nodes")],
)
def test_why_names_what_keeps_an_expensive_node(settings, code):
    world = leftover()
    play(world, consolidating(**settings), 3)
    assert code in why_it_stays(world, consolidating(**settings))


def test_why_names_the_peak_in_a_signals_recorded_outlook():
    signal = SignalSet((PODS_ONLY, SignalSource("forecast", SavedSignal(Request(cpus=0), Request(cpus=6)))))
    world = leftover()
    assert play(world, consolidating(), 3, signal)[-1].shares[1].outlook == Request(cpus=6)
    reasons = why_it_stays(world, consolidating(), signal)
    assert reasons["peak_expected"].endswith("within 60 min: 7.5 cpus")
    assert "replacement_possible" not in reasons


def test_a_record_explains_the_old_node_at_each_stage():
    found = {stage: node_in_plan(record, "node-001") for stage, record in stages().items()}
    fates = {stage: each.fate for stage, each in found.items()}
    assert fates == {Stage.LAUNCHING: "being_replaced", Stage.DRAINING: "removed", Stage.DONE: "replaced"}
    assert all("0.300 an hour for 6 evictions" in each.reasons[-1].message for each in found.values())


def test_a_record_explains_a_node_whose_replacement_was_abandoned():
    found = node_in_plan(abandoned(), "node-001")
    assert found.fate == "stays"
    assert found.reasons[0].message.endswith("consolidation is off")


@pytest.mark.parametrize("wanted", [{"reason": "saving_too_small"}, {"node": "node-001"}], ids=["reason", "node"])
def test_history_finds_the_decisions_that_kept_an_expensive_node(wanted):
    world = leftover()
    last = too_small_a_saving(world)
    everything = {"changes": False, "failed": False, "reason": None, "node": None, "dry_runs": None}
    assert search(world.store, 0, world.now(), 1, Filter(**everything | wanted)).records == [last]


def test_an_abandoned_replacement_counts_as_a_change():
    assert abandoned().eventful


def test_why_names_the_offering_that_is_launched_for_a_pod():
    world = estate("direct", offered=[SMALL])
    run(world, "web", 1, 1)
    inputs = inputs_of(world, tight())
    (fit,) = explain_pod(inputs.pool_state(), inputs.decision(), "default/web-1").groups
    assert fit.message == "launches 1 small (on-demand, zone-a) for it"


@pytest.mark.parametrize(("key", "value"), [("max_capacity", 1), ("max_weight_to_add", 0), ("max_hourly_cost", 0.45)])
def test_a_limit_that_leaves_no_room_for_the_new_node_is_named(key, value):
    world, policy = leftover(), consolidating(**{key: value})
    (node,) = play(world, policy, 3)[-1].expensive
    assert node.message.endswith(f"{key} is {value}")
    assert why_it_stays(world, policy)["no_cheaper_nodes"] == node.message


def test_a_groups_limit_that_leaves_no_room_for_the_new_node_is_named():
    (node,) = play(leftover(limits={CPU: 9000}), consolidating(), 3)[-1].expensive
    assert node.message.endswith("every group is at its limits, or cannot launch")
