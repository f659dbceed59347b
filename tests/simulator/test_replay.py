import pytest

from clusterman import ConfigError
from clusterman.core.metrics import MetricType, Sample
from clusterman.core.policy import ConsolidationPolicy
from clusterman.core.resources import Resources
from clusterman.signals import PendingPodsSignal, RequiredMetric, SignalSource
from clusterman.simulator.replay import NodeGroup, Scenario, replay
from clusterman.simulator.scoring import bill, summarise
from clusterman.simulator.tuning import check_history
from clusterman.simulator.world import Life
from clusterman.traces.demand import Job, Trace
from clusterman.traces.pods import trace_of_jobs
from clusterman.traces.prices import Prices
from tests.support.builders import *

ONE_FOR_ONE = SignalSource("pods", PendingPodsSignal(), {"pending_pods_multiplier": 1})


def node_group(name="g", price=1, **fields):
    return NodeGroup(name=name, size=Resources(8), prices=Prices({0: price}), **fields)


def scenario(cpus_by_minute, *groups, **fields):
    trace = Trace([60 * minute for minute in cpus_by_minute], [Resources(cpus) for cpus in cpus_by_minute.values()])
    fields = {"trace": trace, "policy": generous(setpoint=1), "signal": ONE_FOR_ONE, **fields}
    return Scenario(name="test", groups=groups or (node_group(),), **fields)


@pytest.mark.parametrize(
    ("hourly", "life", "window", "cost"),
    [
        (False, (0, 5400), (0, 9999), 0.5 * 1 + 1 * 3),
        (False, (-3600, 900), (-3600, 9999), 1.25),
        (False, (0, 7200), (900, 2700), 0.25 * 1 + 0.25 * 3),
        (True, (0, 5400), (0, 9999), 1 + 3),
        (True, (0, 3600), (0, 9999), 1),
        (True, (0, 5400, True), (0, 9999), 1),
        (True, (0, math.inf), (1800, 4500), 0.5 * 1 + 0.25 * 3),
    ],
    ids=[
        "by the second",
        "before the first price",
        "clipped",
        "hours begun",
        "a whole hour",
        "interrupted",
        "hours clipped",
    ],
)
def test_billing_when_the_price_goes_from_1_to_3_after_half_an_hour(hourly, life, window, cost):
    group = NodeGroup(name="g", size=Resources(1), prices=Prices({0: 1, 1800: 3}), hourly_billing=hourly)
    assert bill(Life("g", life[0], life[0], *life[1:]), group, *window) == pytest.approx(cost)


def test_booting_nodes_are_paid_for_and_serve_nothing():
    run = replay(scenario({0: 80, 30: 160, 60: 160}, node_group(price=2)))
    summary = summarise(run)
    assert [step.target for step in run.steps] == [10] * 30 + [20] * 31
    assert summary.node_hours == 15
    assert summary.cost == 30
    assert summary.launches == 10
    assert summary.minutes_short == 5
    assert summary.unmet_share == pytest.approx(400 / 7200)
    assert summary.idle_share == pytest.approx(400 / 7200)
    assert summary.lower_bound_node_hours == 15
    assert summary.lower_bound_cost == 30


def test_booting_nodes_are_terminated_first():
    run = replay(scenario({0: 80, 10: 160, 12: 80, 30: 80}))
    assert {life.ended for life in run.lives if life.launched < 0} == {math.inf}
    assert summarise(run).node_hours == pytest.approx(5 + 20 / 60, abs=1e-5)


def test_the_pool_starts_at_its_first_target_with_any_step_limit():
    run = replay(scenario({0: 560, 10: 560}, policy=generous(max_weight_to_add=1), signal=None))
    assert {step.target for step in run.steps} == {100}
    assert summarise(run).launches == 0


def test_a_signal_sees_only_the_past():
    class Latest(Signal):
        def evaluate(self, context):
            assert context.metrics["cpus_allocated"][-1][0] == context.now
            return Request(cpus=context.metrics["depth"][-1][1])

    metrics = RequiredMetric("depth", MetricType.APP, 60), RequiredMetric("cpus_allocated", MetricType.SYSTEM, 5)
    samples = [Sample(MetricType.APP, "default,depth", time, depth) for time, depth in ((0, 8), (180, 80))]
    run = replay(
        scenario({0: 8, 4: 8}, signal=SignalSource("latest", Latest(), required_metrics=metrics), samples=samples)
    )
    assert [step.target for step in run.steps] == [1, 1, 1, 10, 10]
    assert run.problems == ()


def test_failures_are_seeded_and_the_fallback_group_replaces_the_lost_capacity():
    def run(seed):
        spot = node_group(
            "spot", priority=1, interruptions_per_day=12, launch_failure_share=0.5, join_stdev_seconds=400
        )
        return replay(scenario({0: 80, 720: 80}, spot, node_group("on-demand", 3), seed=seed))

    first = run(1)
    assert first.lives == run(1).lives != run(2).lives
    assert all(life.ready >= life.launched for life in first.lives)
    assert {life.group for life in first.lives} == {"spot", "on-demand"}
    assert summarise(first).interruptions > 5


@pytest.mark.parametrize(("length", "period"), [(5, 60), (59, 60), (300, 3600)])
def test_a_short_history_cannot_be_tuned_on(length, period):
    with pytest.raises(ConfigError, match="too short to say"):
        check_history(scenario({0: 8, length: 16}, period_seconds=period))


def test_a_weak_history_gets_a_note():
    assert "covers only 2 h" in check_history(scenario({0: 8, 10: 16, 120: 8}))[0]
    assert "never changes" in check_history(scenario({0: 8, 9000: 16, 10_000: 8}))[0]
    assert check_history(scenario({0: 8, 10: 16, 10_000: 8})) == []


def test_pods_are_placed_by_fit_and_wait_for_their_nodes():
    # Totals would say that two nodes hold three pods of 5 cpus.
    jobs = [Job(0, 3600, Resources(5)), Job(30, 600, Resources(5)), Job(30, 600, Resources(5))]
    run = replay(scenario({}, trace=trace_of_jobs(jobs)))
    summary = summarise(run)
    assert run.waits == [0, 330, 330]
    assert max(step.target for step in run.steps) == 3
    assert run.steps[-2].target == 1
    assert summary.median_wait_seconds == 330
    assert summary.minutes_short == 5.5


def direct_type(name, cpus, price, **fields):
    fields = {"direct_group": "nodes", "join_seconds": 60, **fields}
    return NodeGroup(name=name, size=Resources(cpus), prices=Prices({0: price}), **fields)


def after_a_large_job(*groups, enabled=True):
    """A large job runs for half an hour. Two small pods join it on its node, and run for six hours."""
    jobs = [Job(0, 1800, Resources(28)), Job(600, 21_600, Resources(1)), Job(600, 21_600, Resources(1))]
    policy = generous(setpoint=1, consolidation=ConsolidationPolicy(enabled=enabled))
    groups = groups or (direct_type("small", 4, 0.2), direct_type("large", 32, 1.6))
    return replay(scenario({}, *groups, trace=trace_of_jobs(jobs), policy=policy))


def test_consolidation_replaces_the_node_that_a_large_job_left():
    run = after_a_large_job()
    summary = summarise(run)
    assert [life.group for life in run.lives] == ["large", "small"]
    assert summary.replacements == 1
    assert summary.evictions == 2
    assert summary.cost < summarise(after_a_large_job(enabled=False)).cost / 3


def test_the_warm_up_is_left_out_of_evictions_and_replacements():
    summary = summarise(after_a_large_job(), since=3 * 3600)
    assert summary.evictions == 0
    assert summary.replacements == 0


def test_a_type_whose_launches_fail_never_runs():
    run = after_a_large_job(direct_type("small", 4, 0.2, launch_failure_share=1), direct_type("large", 32, 1.6))
    assert [life.group for life in run.lives] == ["large"]


@pytest.mark.parametrize("direct_group", [None, "nodes"])
def test_growth_follows_the_price_of_the_moment(direct_group):
    rising = NodeGroup(name="rising", size=Resources(8), prices=Prices({0: 1, 1800: 3}), direct_group=direct_group)
    run = replay(scenario({0: 8, 60: 16, 70: 16}, rising, node_group("steady", 2, direct_group=direct_group)))
    assert [life.group for life in run.lives] == ["rising", "steady"]
