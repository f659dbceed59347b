import json
import math

import pytest
from msgspec import structs

from clusterman import DrainMode, DrainPolicy
from clusterman.config.loading import load_simulation
from clusterman.core.disruption import NodeLimit
from clusterman.core.pods import Needs, PodTerm, Port, Spread
from clusterman.core.record import PoolId
from clusterman.core.selectors import NodeTerm, Taint, Toleration, selector_of
from clusterman.core.snapshot import Offset
from clusterman.planner.inputs import Inputs
from clusterman.simulator.cluster import Budget
from tests.support.builders import *
from tests.support.inspection import inputs_of

ENDLESS = {
    "boot_timeout_seconds": math.inf,
    "scale_down_delay_seconds": 120,
    "draining": DrainPolicy(timeout_seconds=math.inf),
}


def test_a_snapshot_replays_to_the_same_decision_all_through_a_rush_and_its_end():
    world, web = pool(2, 2), selector_of({"app": "web"})
    world.add_group("broken", 0, launch_error="no capacity", taints=(Taint("spot"),), priority=1)
    world.cluster.budgets.append(Budget("web", web, 2))
    world.store.set_offset(Offset(0.5, world.now()))
    needs = Needs(
        node_affinity=(NodeTerm(selector_of({ZONE: "zone-a"})),),
        tolerations=(Toleration("spot"),),
        spread=(Spread(ZONE, web),),
    )
    workload = deploy(world, "web", 1, 30, grace_seconds=100, needs=needs)
    deploy(
        world, "db", 1, 2, needs=Needs(ports=(Port(80),), anti_affinity=(PodTerm(HOST, selector_of({"app": "db"})),))
    )
    autoscaler, decisions = world.autoscaler(generous(**ENDLESS)), []
    for minute in range(14):
        workload.replicas = 30 if minute < 7 else 6
        inputs = inputs_of(world, **ENDLESS)
        restored = Inputs.decode(inputs.encode())
        assert (restored, restored.decision()) == (inputs, inputs.decision())
        decisions.append(restored.decision())
        assert removed(world.cycle(autoscaler)) == removed(decisions[-1])
    assert {"group_backoff", "scale_down_delay"} <= codes(*decisions)
    assert any(record.removals for record in decisions)
    assert restored.policy.max_tasks_to_kill == restored.policy.draining.timeout_seconds == math.inf


@pytest.mark.parametrize(
    ("change", "words"), [({"version": 2}, "version 2.*upgrade"), ({"snapshot": {}}, "damaged.*now")]
)
def test_a_later_or_damaged_snapshot_is_refused(change, words):
    with pytest.raises(ValueError, match=words):
        Inputs.decode(json.dumps(json.loads(inputs_of(pool(1)).encode()) | change).encode())


def other_than(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return f"{value}-2"
    if isinstance(value, tuple):
        return ("disk",)
    return 77 if value in (None, math.inf) else value / 2 if 0 < value < 1 else value + 3


@pytest.mark.parametrize("mode", DrainMode)
def test_a_snapshots_policy_survives_as_the_base_for_overrides(mode):
    """Every field differs from its default, so that a new one cannot be forgotten."""

    def changed(default, **given):
        return type(default)(
            **{k: other_than(v) for k, v in structs.asdict(default).items() if k not in given}, **given
        )

    recycling = changed(Policy().recycling, max_uptime_seconds=10**6, share=0, precedence="lowest_task_count")
    draining = changed(DrainPolicy(), mode=mode)
    parts = {"draining": draining, "recycling": recycling, "consolidation": changed(Policy().consolidation)}
    parts["cluster_limits"] = changed(Policy().cluster_limits)
    parts["repair"] = changed(Policy().repair, conditions=(), max_unhealthy=NodeLimit(3))
    parts["drift"] = changed(Policy().drift)
    parts["disruption"] = changed(Policy().disruption, max_nodes=NodeLimit(2), windows=(), time_zone="Asia/Tokyo")
    policy = changed(Policy(), pool="web", spare_pods=(), **parts)
    replayed = load_simulation(PoolId("prod", "web"), None, None, ["autoscaling.setpoint=0.9"], policy).policy
    assert replayed == structs.replace(policy, setpoint=0.9)
