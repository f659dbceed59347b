import random

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from clusterman.core.memory import Memory
from clusterman.core.nodes import Levels, Node
from clusterman.core.plan import Lowering
from clusterman.core.pods import Needs, PodTerm, Role, Spread
from clusterman.core.selectors import matches, selector_of
from clusterman.core.snapshot import Offset, Reading, Snapshot
from clusterman.planner.decide import decide
from clusterman.planner.pool.state import PoolState
from clusterman.planner.splits import split_by_share, split_evenly
from clusterman.simulator.cluster import Budget
from tests.support.builders import *

seeds = st.integers(0, 10**9)


def random_groups(rng):
    world = World()
    for name in "abc"[: rng.randint(1, 3)]:
        count = rng.randint(0, 8)
        world.add_group(
            name,
            count,
            allocatable=size(rng.choice([2, 4, 4, 16]), rng.choice([8_000, 64_000])),
            weight=(weight := rng.choice([1, 1, 1, 2, 4])),
            min_size=rng.randint(0, min(count, 2)) * weight,
            max_size=rng.choice([count + 3, 200]) * weight,
            priority=rng.choice([0, 0, 1]),
            zones=("x", "y")[: rng.randint(1, 2)],
        )
    return world


def random_policy(rng):
    low = rng.choice([0, 0, 3])
    return generous(
        setpoint=rng.choice([0.5, 0.7, 0.95, 1]),
        target_capacity_margin=rng.choice([0, 0.1, 0.3]),
        min_capacity=low,
        max_capacity=rng.choice([None, low + 10, 60]),
        max_weight_to_add=rng.choice([None, 5, 20]),
        max_weight_to_remove=rng.choice([4, 10, 100]),
        max_tasks_to_kill=rng.choice([0, 3, 100]),
    )


def random_pool(rng):
    world = random_groups(rng)
    app = selector_of({"app": "web"})
    for name in nodes(world):
        for _ in range(rng.choice([0, 0, 1, 3])):
            protection = "is precious" if rng.random() < 0.1 else None
            labels = {"app": rng.choice(["web", "db"])}
            run_on(
                world, [name], rng.choice([0.1, 0.5]), protection=protection, labels=labels, role=rng.choice(list(Role))
            )
        roll = rng.random()
        if roll < 0.1:
            world.cloud.change(instance_of(world, name), stale=True)
        elif roll < 0.15:
            world.cloud.change(instance_of(world, name), protection="it is tagged")
        elif roll < 0.2:
            world.cluster.remove_node(name)
        elif roll < 0.3:
            world.cluster.taint(name, world.now() - 10)
    for group in world.cloud.by_id.values():
        group.desired = min(group.desired + rng.choice([0, 0, 2]), group.max_size)
    kinds = [Needs(), Needs(anti_affinity=(PodTerm(HOST, app, ("default",)),)), Needs(spread=(Spread(ZONE, app),))]
    for _ in range(rng.choice([0, 0, 3])):
        add_pending(world, rng.choice([0.5, 3, 9]), rng.randint(1, 5), needs=rng.choice(kinds), labels={"app": "web"})
    world.cluster.budgets.append(Budget("web", app, rng.randint(0, 3)))
    return Snapshot(world.now(), world.cloud.groups(), world.cluster.cluster())


def random_case(seed):
    rng = random.Random(seed)
    request = Request(cpus=rng.choice([None, 0, rng.uniform(0, 30), rng.uniform(0, 300)]))
    return random_pool(rng), random_policy(rng), Reading("test", request, follows_pods=rng.random() < 0.5)


@settings(max_examples=250)
@given(seeds, st.sampled_from([0, 0, 3, -2]))
def test_steady_demand_reaches_a_fixed_point(seed, offset):
    rng = random.Random(seed)
    world = random_groups(rng)
    world.store.set_offset(Offset(offset, 0))
    autoscaler = world.autoscaler(random_policy(rng), Asks(cpus=rng.uniform(0, 100), mem=rng.choice([None, 150_000])))
    for _ in range(40):
        world.cycle(autoscaler, 180)
        if not world.faults.calls:
            break
        world.faults.calls.clear()
    else:
        raise AssertionError("it never settled")
    for _ in range(5):
        world.cycle(autoscaler, 180)
    assert not world.faults.calls


@settings(max_examples=600)
@given(seeds)
def test_no_limit_or_budget_is_exceeded_and_protected_nodes_stay(seed):
    snapshot, policy, reading = random_case(seed)
    plan = decide(PoolState(snapshot, policy, Memory()), reading).plan
    by_name = {node.name: node for node in snapshot.cluster.nodes}
    instances = {instance.id: instance for group in snapshot.groups for instance in group.instances}

    start = plan.current_target + sum(instances[v.instance_id].weight for v in plan.withdrawals)
    assert plan.applied_target <= max(policy.ceiling, start)
    assert plan.applied_target >= min(policy.min_capacity, plan.current_target)
    assert plan.applied_target - start <= (policy.max_weight_to_add or math.inf)
    assert plan.current_target - plan.applied_target <= policy.max_weight_to_remove
    assert sum(removal.weight for removal in plan.removals) <= policy.max_weight_to_remove

    victims = [by_name[removal.node] for removal in plan.removals if removal.node]
    assert sum(len(node.load.tasks) for node in victims) <= policy.max_tasks_to_kill
    assert not any(pod.protection for node in victims for pod in node.pods)
    assert not any(instances[removal.instance_id].protection for removal in plan.removals)
    assert all(removal.node for removal in plan.removals), "no orphan goes on first sight"
    (budget,) = snapshot.cluster.budgets
    surplus = [by_name[removal.node] for removal in plan.removals if removal.reason.code == "surplus"]
    covered = [n for node in surplus if (n := sum(matches(budget.selector, pod.labels) for pod in node.load.tasks))]
    assert not covered or sum(covered[:-1]) < budget.allowed, "a drain begins only while an eviction is allowed"

    for group, change in zip(snapshot.groups, plan.groups, strict=True):
        decrements = sum(r.weight for r in plan.removals if r.group == group.id and r.lowering is Lowering.DECREMENT)
        assert group.min_size <= change.desired - decrements <= change.desired <= group.max_size
        assert change.desired >= min(group.desired, group.fulfilled), "the cloud would pick a victim"


@settings(max_examples=300)
@given(seeds)
def test_input_order_does_not_matter(seed):
    snapshot, policy, reading = random_case(seed)
    rng = random.Random(seed)

    def shuffled(items):
        return tuple(rng.sample(items, len(items)))

    cluster = snapshot.cluster
    other = Snapshot(
        snapshot.now,
        shuffled([structs.replace(group, instances=shuffled(group.instances)) for group in snapshot.groups]),
        structs.replace(
            cluster,
            nodes=shuffled([structs.replace(node, pods=shuffled(node.pods)) for node in cluster.nodes]),
            pending=shuffled(cluster.pending),
        ),
    )
    first, second = (decide(PoolState(s, policy, Memory()), reading) for s in (snapshot, other))
    assert first.plan == second.plan
    assert msgspec.json.decode(msgspec.json.encode(first.memory), type=Memory) == first.memory


amounts = st.dictionaries(st.sampled_from(["cpu", "memory", GPU]), st.integers(0, 10_000))


@given(amounts, amounts, st.lists(amounts, max_size=4))
def test_available_is_within_allocatable_is_within_capacity(capacity, allocatable, requests):
    pods = tuple(make_pod("p", 0, needs=Needs(requests=tuple(request.items()))) for request in requests)
    for name, levels in Node("n", capacity=capacity, allocatable=allocatable, pods=pods).levels().items():
        assert 0 <= levels.available <= levels.allocatable <= levels.capacity
        assert levels.available == max(allocatable.get(name, 0) - sum(request.get(name, 0) for request in requests), 0)


@given(st.integers(), st.integers(), st.integers())
def test_a_numa_zones_levels_are_ordered_whatever_is_reported(capacity, allocatable, available):
    levels = Levels.ordered(capacity, allocatable, available)
    assert 0 <= levels.available <= levels.allocatable <= levels.capacity


groups = st.dictionaries(st.sampled_from("abcd"), st.tuples(st.integers(1, 20), st.integers(0, 20)))


@given(groups, st.integers(0, 60))
def test_the_even_split_equals_giving_one_unit_at_a_time(groups, weight):
    sizes, rooms = ({name: pair[n] for name, pair in groups.items()} for n in range(2))
    expected = dict.fromkeys(groups, 0)
    for _ in range(min(weight, sum(rooms.values()))):
        expected[min((g for g in groups if expected[g] < rooms[g]), key=lambda g: (sizes[g] + expected[g], g))] += 1
    assert split_evenly(sizes, rooms, weight) == expected


@given(groups, st.integers(0, 60))
def test_a_split_by_share_uses_all_the_weight_that_fits(groups, weight):
    shares, rooms = ({name: pair[n] for name, pair in groups.items()} for n in range(2))
    added = split_by_share(shares, rooms, weight)
    assert sum(added.values()) == min(weight, sum(rooms.values()))
    assert all(added[group] <= rooms[group] for group in added)
