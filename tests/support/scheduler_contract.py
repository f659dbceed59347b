"""What every Scheduler does. A test module imports these and supplies the `stage` fixture.

A stage has `scheduler`, `now()`, and `busy_node()`, which adds a node with one pod of 1 cpu and returns its name and
its instance. Evictions there need no notice.
"""

import pytest

from clusterman.core.drain_lease import DrainLease, lease_of
from clusterman.core.groups import Instance
from clusterman.core.matching import NodeFinder
from clusterman.core.nodes import DRAIN_TAINT, INTERRUPTED_TAINT
from clusterman.errors import ActionError


def _taints(stage, name):
    return {taint.key: int(taint.value) for taint in stage.scheduler.node(name).taints}


def _staying(stage, name):
    return [pod for pod in stage.scheduler.node(name).pods if not pod.terminating]


def test_a_node_is_the_same_listed_read_and_found_by_its_instance(stage):
    name, instance = stage.busy_node()
    cluster, node = stage.scheduler.cluster(), stage.scheduler.node(name)
    assert (NodeFinder(cluster.nodes).find(instance), cluster.doubts) == (node, ())
    assert (node.ready, node.size.cpus, node.load.allocated.cpus, len(node.load.tasks)) == (True, 4, 1, 1)
    assert stage.scheduler.has_node(instance)
    assert not stage.scheduler.has_node(Instance("i-0ffffffffffffffff", address="10.255.0.1"))


def test_a_missing_node_cannot_be_tainted_and_needs_no_clearing(stage):
    assert stage.scheduler.node("missing") is None
    stage.scheduler.untaint("missing")
    stage.scheduler.forget("missing")
    with pytest.raises(ActionError):
        stage.scheduler.taint("missing", stage.now())


def test_a_taint_keeps_its_first_start_and_touches_no_other_node(stage):
    (name, _), (other, _), since = stage.busy_node(), stage.busy_node(), int(stage.now())
    stage.scheduler.taint(name, since + 0.5)
    stage.scheduler.taint(name, since + 9)
    stage.scheduler.taint(other, since + 3)
    assert (stage.scheduler.node(name).draining_since, len(_staying(stage, name))) == (since, 1)
    for _ in range(2):
        stage.scheduler.untaint(name)
    assert (_taints(stage, name), _taints(stage, other)) == ({}, {DRAIN_TAINT: since + 3})


@pytest.mark.parametrize("gap", [-7, 0, 7])
def test_the_interrupted_taint_stays_when_a_drain_is_cancelled(stage, gap):
    (name, _), since = stage.busy_node(), int(stage.now())
    stage.scheduler.taint(name, since)
    stage.scheduler.condemn(name, since + gap)
    assert _taints(stage, name) == {DRAIN_TAINT: since, INTERRUPTED_TAINT: since + gap}
    stage.scheduler.untaint(name)
    assert _taints(stage, name) == {INTERRUPTED_TAINT: since + gap}


def test_a_lease_is_renewed_by_its_owner_and_taken_by_another_only_after_it_expires(stage):
    (name, _), since = stage.busy_node(), int(stage.now()) // 10 * 10
    stage.scheduler.lease_drain(name, DrainLease(7, since), since)
    stage.scheduler.lease_drain(name, DrainLease(7, since + 20), None)
    stage.scheduler.lease_drain(name, DrainLease(8, since + 130), since + 130)
    stage.scheduler.taint(name, since + 130)
    assert lease_of(stage.scheduler.node(name)) == DrainLease(7, since + 20)
    assert stage.scheduler.node(name).draining_since == since
    stage.scheduler.lease_drain(name, DrainLease(8, since + 150), since + 150)
    assert lease_of(stage.scheduler.node(name)) == DrainLease(8, since + 150)


def test_renewing_a_lease_does_not_put_a_removed_taint_back(stage):
    (name, _), since = stage.busy_node(), int(stage.now())
    stage.scheduler.lease_drain(name, DrainLease(7, since), since)
    stage.scheduler.untaint(name)
    stage.scheduler.lease_drain(name, DrainLease(7, since + 20), None)
    assert _taints(stage, name) == {}


def test_an_evicted_pod_is_gone_and_its_node_stays_tainted(stage):
    (name, instance), (other, _), since = stage.busy_node(), stage.busy_node(), int(stage.now())
    (pod,) = _staying(stage, name)
    stage.scheduler.taint(name, since)
    assert [stage.scheduler.evict(pod) for _ in range(2)] == [True, True]
    assert (_staying(stage, name), len(_staying(stage, other))) == ([], 1)
    assert NodeFinder(stage.scheduler.cluster().nodes).find(instance).draining_since == since


def test_a_killed_pod_is_gone(stage):
    name, _ = stage.busy_node()
    (pod,) = _staying(stage, name)
    stage.scheduler.condemn(name, stage.now())
    for _ in range(2):
        stage.scheduler.kill(pod)
    assert (_staying(stage, name), list(_taints(stage, name))) == ([], [INTERRUPTED_TAINT])
