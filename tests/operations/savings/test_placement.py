"""The achievable cluster is checked against the generator's own description of its workloads."""

import json
from collections import Counter
from unittest import mock

import pytest

from clusterman.operations.savings import estimate, steps
from clusterman.operations.savings.converge import Terms
from clusterman.operations.savings.prices import Prices
from clusterman.operations.savings.source import saved_cluster
from tests.support.eks_dump import GPU, ZONE, Estate

ESTATE = Estate(60, seed=2)
TASKS = [workload for workload in ESTATE.workloads if workload.kind != "DaemonSet"]


@pytest.fixture(scope="module", params=[1, 400_000], ids=["quick moves", "full searches"])
def found(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("savings") / "cluster.json"
    path.write_text(json.dumps(ESTATE.dump()))
    with mock.patch.multiple(steps, _WORK_TO_PACK=request.param, _WORK_TO_CHANGE_TYPES=request.param):
        return estimate.estimate_savings(saved_cluster([path]), Prices(), Terms())


def nodes_of(pools):
    return [node for nodes in pools.values() for node in nodes]


def hosts(pools, workload):
    """The node of each replica, by the pod's name."""
    labels = workload.match_labels.items()
    return {pod.name: node for node in nodes_of(pools) for pod in node.pods if labels <= pod.labels.items()}


def test_it_saves_a_fifth_of_this_estate(found):
    assert found.savings.achievable_hourly_cost < 0.8 * found.savings.hourly_cost


def test_every_pod_is_on_exactly_one_node(found):
    before, after = (
        Counter(pod.uid for node in nodes_of(pools) for pod in node.load.tasks) for pools in (found.before, found.after)
    )
    assert after == before
    assert after.total() == sum(len(workload.hosts) for workload in TASKS)


def test_no_node_is_overfull(found):
    for node in nodes_of(found.after):
        for name in ("cpu", "memory", "pods", GPU):
            assert sum(dict(pod.needs.requests).get(name, 0) for pod in node.pods) <= node.allocatable.get(name, 0)


def test_new_nodes_carry_the_daemon_sets(found):
    new = [node for node in nodes_of(found.after) if node.name.startswith("new node")]
    assert {node.load.daemons["cpu"] for node in new} <= {380, 430}
    assert new


def test_pods_keep_to_their_dedicated_nodes(found):
    for workload in TASKS:
        taints = {taint.value for node in hosts(found.after, workload).values() for taint in node.taints}
        assert taints == {workload.dedicated} - {""}


def test_replicas_that_keep_apart_do(found):
    for workload in (each for each in TASKS if each.rule == "apart"):
        assert len({node.name for node in hosts(found.after, workload).values()}) == len(workload.hosts)


def test_spread_replicas_stay_spread(found):
    for workload in (each for each in TASKS if each.rule == "zones" and not each.dedicated):
        zones = Counter(node.labels[ZONE] for node in hosts(found.after, workload).values())
        assert max(zones.values()) - (min(zones.values()) if len(zones) == 3 else 0) <= 1


def test_pods_stay_in_the_zones_of_their_volumes(found):
    for workload in (each for each in TASKS if each.kind == "StatefulSet"):
        before, after = (
            {pod: node.labels[ZONE] for pod, node in hosts(pools, workload).items()}
            for pools in (found.before, found.after)
        )
        assert after == before


def test_pinned_pods_stay_on_their_nodes_and_are_named(found):
    blockers = {each.name: set(each.nodes) for each in found.savings.blockers}
    pinned = [each for each in TASKS if each.max_unavailable == 0 or each.annotations]
    assert blockers == {f"{each.namespace}/{each.name}": {host.name for host in each.hosts} for each in pinned}
    for workload in pinned:
        assert {node.name for node in hosts(found.after, workload).values()} == {host.name for host in workload.hosts}


def test_the_steps_and_the_pools_add_up(found):
    savings = found.savings
    assert sum(step.hourly_saving for step in savings.steps) == pytest.approx(savings.hourly_saving)
    assert sum(pool.achievable_hourly_cost for pool in savings.pools) == pytest.approx(savings.achievable_hourly_cost)
    assert sum(map(Prices().of, nodes_of(found.after))) == pytest.approx(savings.achievable_hourly_cost)
