"""A workload that shrinks gives up its pods on the nodes that are easiest to empty."""

import msgspec

from clusterman.core.plan import Action, Result
from clusterman.kubernetes import wire
from clusterman.kubernetes.objects import DELETION_COST, OUR_DELETION_COST, to_pod
from tests.support.priced import LARGE, consolidating, estate, play, run, tight, types


def two_full_nodes(**settings):
    """The second is launched later, and eight replicas fill both."""
    world = estate("direct", [LARGE])
    web = run(world, "web", 2, 8, owner="ReplicaSet/web")
    play(world, consolidating(**settings), 4)
    assert types(world) == ["large", "large"]
    return world, web


def pods(world):
    return [pod for node in world.cluster.nodes.values() for pod in node.load.tasks]


def shrink(world, web, policy):
    web.replicas = 4
    world.sleep(5)
    play(world, policy, 6)
    assert types(world) == ["large"]


def test_a_scale_down_leaves_only_the_replica_that_is_kept_apart_to_evict():
    world, web = two_full_nodes()
    shrink(world, web, consolidating())
    assert world.cluster.evictions == 1


def test_without_costs_a_scale_down_leaves_pods_on_both_nodes():
    world, web = two_full_nodes(pod_deletion_cost=False)
    assert not any(pod.deletion_cost for pod in pods(world))
    shrink(world, web, consolidating(pod_deletion_cost=False))
    assert world.cluster.evictions == 2


def test_the_last_two_replicas_are_on_different_nodes():
    world, web = two_full_nodes()
    web.replicas = 2
    world.sleep(30)
    assert [len(node.load.tasks) for node in world.cluster.nodes.values()] == [1, 1]


def test_pods_go_first_from_the_node_that_has_fewer_of_them():
    world = estate("direct", [LARGE])
    run(world, "tiny", 0.1, 20, owner="ReplicaSet/tiny")
    web = run(world, "web", 2, 7, owner="ReplicaSet/web")
    play(world, consolidating(), 4)
    assert sorted(len(node.load.tasks) for node in world.cluster.nodes.values()) == [4, 23]
    web.replicas = 4
    world.sleep(30)
    assert sorted(len(node.load.tasks) for node in world.cluster.nodes.values()) == [1, 23]


def test_a_small_change_on_a_node_annotates_no_other_pod_again():
    world = estate("direct", [LARGE, LARGE])
    web = run(world, "web", 0.5, 32, owner="ReplicaSet/web")
    play(world, consolidating(), 2)
    web.replicas = 31
    world.sleep(30)
    assert not play(world, consolidating(), 1)[0].deletion_costs


def test_each_pod_is_annotated_once():
    world, _ = two_full_nodes()
    assert all(pod.deletion_cost for pod in pods(world))
    assert not play(world, consolidating(), 1)[0].deletion_costs


def test_turning_consolidation_off_removes_the_costs():
    world, _ = two_full_nodes()
    play(world, tight(), 2)
    assert not any(pod.deletion_cost for pod in pods(world))


def test_a_workload_with_costs_of_its_own_is_left_alone():
    world = estate("direct", [LARGE, LARGE])
    run(world, "web", 2, 8, owner="ReplicaSet/web", foreign_deletion_cost=True)
    assert not any(record.deletion_costs for record in play(world, consolidating(), 2))


def test_a_refusal_is_reported_once_and_fails_no_cycle():
    world = estate("direct", [LARGE, LARGE])
    run(world, "web", 2, 8, owner="ReplicaSet/web")
    world.faults.deny("annotate")
    records = play(world, consolidating(), 10)
    outcomes = [(outcome.action, outcome.result) for record in records for outcome in record.outcomes]
    assert outcomes == [(Action.ANNOTATE, Result.DEFERRED)]
    assert all(record.ok for record in records)


def test_a_refusal_to_remove_the_costs_does_not_advise_turning_them_off():
    world = estate("direct", [LARGE, LARGE])
    run(world, "web", 2, 8, owner="ReplicaSet/web")
    play(world, consolidating(), 2)
    world.faults.deny("annotate")
    (outcome,) = (each for record in play(world, consolidating(enabled=False), 2) for each in record.outcomes)
    assert outcome.message.endswith("or wait until those pods are replaced")


def decoded(annotations):
    raw = {
        "metadata": {"name": "a", "namespace": "b", "annotations": annotations},
        "spec": {"nodeName": "n", "containers": []},
    }
    return to_pod(msgspec.json.decode(msgspec.json.encode(raw), type=wire.Pod)).pod


def test_a_cost_is_ours_only_while_our_copy_agrees():
    assert decoded({DELETION_COST: "7", OUR_DELETION_COST: "7"}).deletion_cost == 7
    assert decoded({DELETION_COST: "-5", OUR_DELETION_COST: "7"}).foreign_deletion_cost
    assert decoded({DELETION_COST: "7"}).foreign_deletion_cost
