"""A few pods are evicted from a node that stays, so that its idle cpus can take another node's pods."""

import msgspec
import pytest
from msgspec import structs

from clusterman.core.memory import Memory
from clusterman.core.replacements import Stage
from clusterman.core.selectors import Taint, selector_of
from clusterman.simulator.cluster import Budget
from clusterman.simulator.instance_types import SimulatedType
from tests.support.builders import size
from tests.support.priced import KINDS, PODS_ONLY, consolidating, estate, finished, play, play_until, run, tight, types

GENERAL = SimulatedType("general", size(8, 16_000), 0.40)
MEMORY = SimulatedType("memory", size(1.5, 12_000), 0.10)
RICH = SimulatedType("rich", size(8, 64_000), 0.55)
TALL = SimulatedType("tall", size(3, 50_000), 0.45)
THRIFTY = consolidating(min_saving_per_eviction=0.01)
pytestmark = pytest.mark.parametrize("kind", KINDS)


def stranded(kind, owner="ReplicaSet/cache", small=MEMORY):
    """One node is out of memory, with 6.5 idle cpus. The other runs four encoders, which need a little more."""
    world = estate(kind, [GENERAL], [small])
    run(world, "cache", 0.5, 2, mem=7000, owner=owner)
    run(world, "web", 0.025, 20, mem=100)
    run(world, "encoder", 1.65, 4, mem=1500)
    play(world, tight(), 3)
    assert types(world) == ["general"] * 2
    return world


def policy(**settings):
    return consolidating(min_saving_per_eviction=0.02, **settings)


def launching(world, chosen=None):
    autoscaler = world.autoscaler(chosen or policy(), PODS_ONLY)
    return autoscaler, play_until(world, autoscaler, Stage.LAUNCHING).replacement


def change_caches(world, **fields):
    for node in list(world.cluster.nodes.values()):
        pods = (structs.replace(pod, **fields) if pod.labels["app"] == "cache" else pod for pod in node.pods)
        world.cluster.change(node.name, pods=tuple(pods))


def test_one_pod_makes_room_for_a_whole_node(kind):
    world = stranded(kind)
    (replacement,) = finished(play(world, policy()))
    assert types(world) == ["general", "memory"]
    assert replacement.stage is Stage.DONE
    assert replacement.evictions == world.cluster.evictions == 5
    assert not world.cluster.pending
    assert not world.harm


def test_a_pod_is_not_moved_if_it_would_land_on_the_node_that_is_to_go(kind):
    world = stranded(kind, small=SimulatedType("memory", size(1, 7_100), 0.10))
    records = play(world, policy())
    assert not any(record.single_evictions for record in records)


def test_it_can_be_turned_off(kind):
    world = stranded(kind)
    play(world, policy(make_room=False))
    assert world.cluster.evictions == 0


def test_a_pod_of_a_stateful_set_is_not_moved_alone(kind):
    world = stranded(kind, "StatefulSet/cache")
    play(world, policy())
    assert world.cluster.evictions == 0


def test_the_pod_counts_against_max_tasks_to_kill(kind):
    world = stranded(kind)
    play(world, policy(max_tasks_to_kill=4))
    assert world.cluster.evictions == 0


def test_the_pod_waits_for_the_new_node_and_survives_a_restart(kind):
    world = stranded(kind)
    autoscaler, replacement = launching(world)
    autoscaler.manager.wait(5)
    assert world.cluster.evictions == 0
    stored = msgspec.json.decode(msgspec.json.encode(world.store.memory()), type=Memory)
    assert stored.consolidation.replacement.first == replacement.first != ()
    play(world, policy())
    assert types(world) == ["general", "memory"]


def test_a_pod_that_becomes_protected_stays(kind):
    world = stranded(kind)
    launching(world)
    change_caches(world, protection="has the annotation do-not-disrupt")
    assert finished(play(world, policy(), 20))[0].stage is Stage.ABANDONED
    assert world.cluster.evictions == 0


def test_the_action_looks_at_the_node_again(kind):
    world = stranded(kind)
    autoscaler, _ = launching(world)
    world.faults.before("node", lambda: change_caches(world, protection="has the annotation do-not-disrupt"))
    records = [world.cycle(autoscaler) for _ in range(3)]
    assert any(record.single_evictions for record in records)
    assert world.cluster.evictions == 0


def test_a_budget_that_allows_nothing_keeps_the_pod(kind):
    world = stranded(kind)
    launching(world)
    world.cluster.budgets.append(Budget("cache", selector_of({"app": "cache"}), 0))
    assert finished(play(world, policy(), 30))[0].stage is Stage.ABANDONED
    assert world.cluster.evictions == 0


def run_on(world, node, *workloads):
    others = [name for name in world.cluster.nodes if name != node]
    for name in others:
        world.cluster.change(name, taints=(Taint("full", "", "NoSchedule"),))
    for name, cpus, replicas, mem in workloads:
        run(world, name, cpus, replicas, mem=mem, owner=f"ReplicaSet/{name}")
    for name in others:
        world.cluster.change(name, taints=())


def crossed(kind):
    """One node is out of memory and another out of cpus. The third runs one pod, which needs a lot of both."""
    world = estate(kind, [GENERAL, RICH, TALL], [MEMORY])
    first, second, third = sorted(world.cluster.nodes)
    run_on(world, first, ("cache", 0.5, 2, 7000), ("web", 0.01, 50, 40))
    run_on(world, second, ("encoder", 3, 2, 1500), ("api", 0.04, 50, 100))
    run_on(world, third, ("index", 3, 1, 50_000))
    return world


def moved_in_each_cycle(records):
    moved = ([pod.key.split("/")[1].split("-")[0] for pod in record.single_evictions] for record in records)
    return list(filter(None, moved))


def test_a_pod_moves_into_the_room_that_another_has_left(kind):
    world = crossed(kind)
    records = play(world, THRIFTY)
    assert moved_in_each_cycle(records) == [["cache"], ["encoder"]]
    assert types(world) == ["general", "memory", "rich"]
    assert finished(records)[0].evictions == world.cluster.evictions == 3
    assert not world.cluster.pending


def test_the_later_rounds_have_time_even_if_cycles_are_far_apart(kind):
    world = crossed(kind)
    autoscaler, _ = launching(world, THRIFTY)
    records = []
    for _ in range(5):
        autoscaler.manager.wait(20)
        world.sleep(THRIFTY.boot_deadline * 0.6)
        records.append(autoscaler.run())
    assert [each.stage for each in finished(records)] == [Stage.DONE]


def test_a_replacement_evicts_no_pod_in_the_cycle_that_abandons_it(kind):
    world = crossed(kind)
    autoscaler, _ = launching(world, THRIFTY)
    autoscaler.manager.wait(20)
    world.sleep(THRIFTY.boot_deadline + 60)
    record = autoscaler.run()
    assert (record.replacement.stage, record.single_evictions) == (Stage.ABANDONED, ())


def test_the_rounds_go_on_after_a_restart_in_every_cycle(kind):
    world = crossed(kind)
    records = [record for _ in range(12) for record in play(world, THRIFTY, 1)]
    assert moved_in_each_cycle(records) == [["cache"], ["encoder"]]
    assert types(world) == ["general", "memory", "rich"]
