"""Pods that the scheduler does not place although they seem to fit."""

import pytest
from msgspec.structs import replace

from tests.support.builders import make_pod, minutes, nodes, pool, removed
from tests.support.saved_pool import SavedPool, growth


def two_pods_a_node(node):
    return len(node.pods) + len(node.placed) < 2


@pytest.mark.parametrize("sizes", [[0.1] * 8, [0.1 + n / 100 for n in range(8)]], ids=["alike", "unlike"])
@pytest.mark.parametrize("bare", [True, False], ids=["bare", "a Job each"])
def test_a_trial_node_that_takes_some_of_the_waiting_pods_has_helped(sizes, bare):
    world = pool(1)
    for n, cpus in enumerate(sizes):
        world.cluster.deploy(make_pod(f"job-{n}", cpus), 1, admits=two_pods_a_node)
    world.tick()
    if bare:
        hide_owners(world.cluster)
    minutes(world, 40, max_tasks_to_kill=0)
    assert not world.cluster.pending
    assert len(nodes(world)) == 4


def hide_owners(cluster):
    """The simulated scheduler places only pods that have a workload."""
    listed = cluster.cluster

    def bare(pods):
        return tuple(replace(pod, owner="") for pod in pods)

    cluster.cluster = lambda: replace(
        seen := listed(), pending=bare(seen.pending), nodes=tuple(replace(n, pods=bare(n.pods)) for n in seen.nodes)
    )


def test_a_pod_that_nothing_helps_is_given_up_once_the_others_are_placed():
    world = pool(0)
    world.cluster.deploy(make_pod("helped", 0.1), 4, admits=two_pods_a_node)
    world.cluster.deploy(make_pod("picky", 0.1), 1, admits=lambda node: False)
    records = minutes(world, 60, max_tasks_to_kill=0)
    assert records[-1].pending[0].reason.code == "pod_not_helped"
    assert world.cloud.launches == 3


@pytest.mark.parametrize("fields", [{"priority": -100}, {"ignored": True}], ids=["filler", "ignored"])
def test_a_node_that_takes_only_pods_that_are_no_demand_has_not_helped(fields):
    world = pool(0)
    world.cluster.deploy(make_pod("picky", 0.1), 1, admits=lambda node: False)
    world.cluster.deploy(make_pod("other", 0.1, **fields), 20, admits=two_pods_a_node)
    minutes(world, 30, pod_priority_cutoff=-10)
    assert world.cloud.launches == 1


def gang(reasons):
    """Five nodes have room for one pod each."""
    cluster = SavedPool()
    for n in range(5):
        cluster.node(f"a-{n}")
    for n, reason in enumerate(reasons):
        pod = cluster.pod(f"worker-{n}", cpu="3", controller="Job", annotations={"scheduling.k8s.io/group-name": "mpi"})
        pod["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "reason": reason}]
    return cluster


@pytest.mark.parametrize("reason", ["Schedulable", "Undetermined"])
def test_every_pod_of_a_volcano_gang_is_demand(reason):
    record = gang([reason] * 5 + ["Unschedulable"]).plan(setpoint=1)
    assert sum(report.count for report in record.pending) == 6
    assert removed(record) == []
    assert growth(record) == {"a": 1}


@pytest.mark.parametrize("reason", ["SchedulingGated", "SchedulerError"])
def test_other_reasons_are_no_demand(reason):
    assert gang([reason]).plan().pending == ()


@pytest.mark.parametrize("reason", ["Schedulable", "Unschedulable"])
def test_pods_that_wait_for_the_rest_of_their_gang_get_no_trial_nodes(reason):
    cluster = gang([reason] * 5 + ["Unschedulable"])
    assert [growth(cluster.plan(setpoint=1)) for _ in range(6)] == [{"a": 1}] * 6
