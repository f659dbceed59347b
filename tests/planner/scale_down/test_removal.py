import pytest
from msgspec import structs

from clusterman import DrainMode, DrainPolicy
from clusterman.core.nodes import CORDON_TAINT, Node
from clusterman.core.plan import Lowering
from clusterman.core.pods import Needs, Role, Spread
from clusterman.core.selectors import Taint, selector_of
from clusterman.simulator.cluster import Budget
from tests.support.builders import *

NOTHING = Asks(cpus=0)


def test_order():
    world = pool(7)
    many, few, batch, young, idle, stale, draining = nodes(world)
    run_on(world, [many, many, many, few, few, stale, stale, draining], 0.01)
    run_on(world, [batch], 0.01, role=Role.BATCH)
    run_on(world, [idle], 0.01, role=Role.DAEMON)
    world.cloud.change(instance_of(world, young), launched=world.now() - 60)
    world.cloud.change(instance_of(world, stale), stale=True)
    world.cluster.taint(draining, world.now())
    record = plan(world, NOTHING, min_node_scalein_uptime_seconds=600)
    assert removed(record) == [draining, stale, idle, few, many, batch]
    assert kept(record) == {young: "no_room"}


def test_v2_order_prefers_nodes_whose_largest_pod_is_small():
    world = pool(2)
    large, small = nodes(world)
    run_on(world, [large], 2)
    run_on(world, [small, small], 0.1)
    assert removed(plan(world, Asks(cpus=2))) == [large]
    assert removed(plan(world, Asks(cpus=2), killable_nodes_prioritizing_v2=True)) == [small]


@pytest.mark.parametrize(("limit", "expected"), [(4, 0), (5, 1), (9, 1), (10, 2)])
def test_the_task_budget_is_inclusive_and_shared(limit, expected):
    world = pool(4)
    run_on(world, nodes(world) * 5, 0.01)
    record = plan(world, NOTHING, max_tasks_to_kill=limit)
    assert len(record.removals) == expected
    assert set(kept(record).values()) == {"task_budget"}


def test_a_node_heavier_than_the_budget_is_explained():
    record = plan(pool(3, weight=16), NOTHING, max_weight_to_remove=10)
    assert not record.removals
    assert "weighs 16" in message(record, "too_heavy")


def test_only_surplus_nodes_need_an_excuse():
    record = plan(pool(20), Asks(cpus=2.8 * 15), max_weight_to_remove=2)
    assert (len(record.removals), list(kept(record).values())) == (2, ["weight_budget"] * 3)


def test_idle_nodes_inform_the_split():
    world = pool(6, 5)
    run_on(world, nodes(world, "a"), 0.1)
    assert targets(plan(world, Asks(cpus=28), target_capacity_margin=0.05)) == [6, 4]


def test_pods_of_all_the_victims_must_fit_together():
    world = pool(4)
    run_on(world, nodes(world), 1.9)
    record = plan(world, NOTHING)
    assert len(record.removals) == 2
    assert "would fit on no other node" in message(record, "no_room")


@pytest.mark.parametrize(("honours_taints", "expected"), [(False, 0), (True, 1)])
def test_a_draining_node_is_still_a_spread_domain(honours_taints, expected):
    world = pool(2, zones=("x", "y"))
    deploy(
        world,
        "web",
        0.1,
        4,
        needs=Needs(spread=(Spread(ZONE, selector_of({"app": "web"}), honours_taints=honours_taints),)),
    )
    assert len(plan(world).removals) == expected


def test_a_failed_candidate_gives_its_room_back():
    world = pool(3)
    first, second, host = nodes(world)
    run_on(world, [host], 2, protection="is precious")
    run_on(world, [first], 2)
    run_on(world, [first], 1.9)
    run_on(world, [second] * 3, 0.66)
    run_on(world, [second], 2.0, role=Role.DAEMON)
    assert removed(plan(world, NOTHING)) == [second]


@pytest.mark.parametrize(
    "protect",
    [
        lambda world, node: run_on(world, [node], 0.1, protection="is annotated"),
        lambda world, node: world.cluster.change(node, protection="it is annotated"),
        lambda world, node: world.cluster.change(node, taints=(Taint(CORDON_TAINT),)),
        lambda world, node: world.cluster.change(node, labels={"clusterman.com/pool": "other"}),
        lambda world, node: world.cloud.change(instance_of(world, node), protection="it is tagged"),
        lambda world, node: world.cluster.add_node(Node("twin", instance_of(world, node))),
    ],
    ids=["pod", "node", "cordon", "another pool's", "instance", "two nodes"],
)
def test_protected_nodes_stay(protect):
    world = pool(3)
    node = nodes(world)[1]
    protect(world, node)
    record = plan(world, NOTHING)
    assert (len(record.removals), kept(record)) == (2, {node: "protected"})


def test_a_hard_minimum_age():
    world = pool(2)
    world.cloud.change(instance_of(world, "node-001"), launched=world.now() - 3000)
    assert kept(plan(world, NOTHING, min_node_age_seconds=3600)) == {"node-001": "too_young"}


@pytest.mark.parametrize(("allowed", "expected"), [(0, 0), (1, 1), (2, 2)])
def test_victims_share_a_disruption_budget(allowed, expected):
    world = pool(4)
    deploy(world, "web", 0.1, 4)
    world.cluster.budgets.append(Budget("web", selector_of({"app": "web"}), allowed))
    record = plan(world)
    assert len(record.removals) == expected
    assert "disruption budget default/web allows 0 more evictions" in message(record, "disruption_budget")
    assert ", not " not in message(record, "disruption_budget")  # one would be enough


def test_a_pod_under_two_budgets_keeps_only_its_own_node():
    world = pool(4)
    run_on(world, ["node-001"], 0.1, labels={"app": "db"})
    run_on(world, nodes(world)[1:], 0.1)
    world.cluster.budgets += [Budget(name, selector_of({"app": "db"}), 5) for name in ("one", "two")]
    record = plan(world, NOTHING)
    assert len(record.removals) == 3
    assert "default/one and default/two" in message(record, "disruption_budget")


def test_instances_beyond_the_desired_capacity_go_without_a_decrement():
    world = pool(14, shields_new_instances=True)
    world.cloud.by_id["a"].desired = 10
    record = once(world, Asks())
    assert [removal.lowering for removal in record.removals] == [Lowering.EXCESS] * 4
    assert (desired(world), len(nodes(world))) == ([10], 10)


def lose(world, count):
    group = world.cloud.by_id["a"]
    for instance in group.alive[:count]:
        group.desired -= 1
        world.cloud.interrupt(instance.id)


GUARD = {"prevent_scale_down_after_capacity_loss": True, "instance_loss_threshold": 2}


@pytest.mark.parametrize(("lost", "blocked"), [(2, False), (3, True)])
def test_capacity_loss_blocks_every_removal(lost, blocked):
    world = pool(17, shields_new_instances=True)
    once(world, Asks(), **GUARD)
    lose(world, lost)
    world.cloud.by_id["a"].desired = 10
    record = once(world, NOTHING, **GUARD)
    assert ("capacity_loss" in codes(record), not record.removals) == (blocked, blocked)


def test_loss_is_not_hidden_by_newcomers():
    world = pool(10)
    once(world, Asks(), **GUARD)
    for instance in world.cloud.by_id["a"].alive[:5]:
        world.cloud.interrupt(instance.id)
    world.sleep(300)
    assert len(nodes(world)) == 10
    assert "capacity_loss" in codes(once(world, NOTHING, **GUARD))


def test_our_own_removals_are_no_loss():
    world = pool(20)
    records = [once(world, NOTHING, max_weight_to_remove=5, **GUARD) for _ in range(4)]
    assert [len(record.removals) for record in records] == [5] * 4


def test_stale_data_blocks_removal_and_not_growth():
    world = pool(5)
    world.cluster.doubts = ("the pod watch is silent",)
    assert set(kept(plan(world, NOTHING)).values()) == {"doubt"}
    assert plan(world, Asks(cpus=28)).applied_target == 10


def test_nodes_outside_the_groups_are_not_supply():
    world = pool(10)
    for n in range(10):
        world.cluster.add_node(
            Node(f"foreign-{n}", f"i-foreign{n}", labels={"clusterman.com/pool": "default"}, allocatable=size())
        )
    run_on(world, ["foreign-0"], 4)
    assert plan(world, Asks(cpus=28)).wanted_target == 10
    assert plan(world).request.cpus == 0


@pytest.mark.parametrize("change", [{"ready": False}, {"taints": (Taint(CORDON_TAINT),)}])
def test_unusable_nodes_are_no_room(change):
    world = pool(2)
    run_on(world, ["node-001"], 1)
    world.cluster.change("node-002", **change)
    assert "node-001" not in removed(plan(world, NOTHING))
    add_pending(world, 3.5)
    assert plan(world, Asks()).applied_target == 3


def test_waiting_for_jobs_needs_no_task_budget_or_room():
    world = pool(2)
    run_on(world, nodes(world), 3, protection="is a job")
    record = plan(world, Asks(cpus=2), max_tasks_to_kill=0, draining=DrainPolicy(mode=DrainMode.WAIT))
    assert len(record.removals) == 1


def test_a_pool_whose_only_group_is_stale_says_that_none_can_grow():
    world = pool(3)
    stale = (structs.replace(world.cloud.group("a"), stale=True),)
    world.cloud.groups = lambda: stale
    record = plan(world, Asks(cpus=5))
    assert (record.applied_target, len(record.removals), "no_group_can_grow" in codes(record)) == (0, 1, True)


def test_a_refresh_stops_pruning_in_its_group_alone():
    world = pool(2, 2)
    world.cloud.by_id["a"].refreshing = True
    record = plan(world, NOTHING)
    assert (targets(record), set(kept(record).values())) == ([2, 0], {"group_busy"})


def test_a_drain_left_at_an_address_does_not_end_the_next_instance_there():
    world = pool(3)
    ghost = nodes(world)[0]
    world.cloud.change(instance_of(world, ghost), launched=world.now())
    world.cluster.change(ghost, instance_id=None, ready=False, allocatable={})
    world.cluster.taint(ghost, world.now() - 600)
    record = plan(world, Asks(cpus=5.6), min_capacity=3)
    assert ([verdict.node for verdict in record.withdrawals], removed(record)) == ([ghost], [])


def test_a_node_of_no_size_is_no_measure_of_its_group():
    world = pool(1)
    world.cluster.change(nodes(world)[0], ready=False, allocatable={})
    world.cluster.taint(nodes(world)[0], world.now())
    assert targets(plan(world, Asks(cpus=14))) == [5]
