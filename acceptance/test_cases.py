"""Small inputs that have broken other autoscalers, on the real API server and scheduler."""

import time

import pytest

from tests.support.lab import kube
from tests.support.lab.kube import pod
from tests.support.lab.processes import wait_for


def busy(lab, count, cpu, shape=None, **fields):
    nodes = lab.add_group(count, shape=shape)
    lab.add_pods(*(pod(f"on-{node}", cpu, node=node, **fields) for node in nodes))
    return nodes


def reasons(record):
    return {reason["code"]: reason["message"] for reason in record["reasons"]}


def test_a_pod_too_large_for_any_node(lab):
    busy(lab, 2, "2750m")
    lab.add_pods(pod("huge", "16"))
    lab.configure()
    assert "default/huge: no new node could help: it needs 16 cpu" in reasons(lab.once())["pod_unfit"]
    assert lab.aws.desired() == 2


def test_a_small_pod_on_fragmented_nodes(lab):
    busy(lab, 5, "850m", {"cpu": "1"})
    lab.add_pods(pod("small", "200m"))
    lab.configure(autoscaling={"setpoint": 0.9})
    lab.once()
    wait_for(lambda: len(lab.running()) == 6, "the pod to run")
    assert (lab.once()["removals"], lab.aws.desired()) == ([], 6)


def test_no_eviction_of_a_pod_that_would_fit_nowhere(lab):
    busy(lab, 5, "2500m")
    lab.configure(autoscaling={"setpoint": 0.8})
    assert "no_room" in reasons(lab.once())
    assert (lab.aws.desired(), len(lab.running())) == (5, 5)


def test_gated_pods_are_not_demand(lab):
    busy(lab, 2, "2750m")
    lab.add_pods(*(pod(f"gated-{n}", "3", schedulingGates=[{"name": "example.com/gate"}]) for n in range(5)))
    lab.configure()
    assert lab.once()["applied_target"] == 2


def test_sidecars_count(lab):
    busy(lab, 4, "100m", initContainers=[{**kube.container("sidecar", cpu="2650m"), "restartPolicy": "Always"}])
    lab.configure()
    record = lab.once()
    assert (record["request"]["cpus"], lab.aws.desired()) == (11, 4)


def test_bound_pods_count_without_the_pool_label(lab):
    busy(lab, 4, "2750m", labels={})
    lab.configure()
    record = lab.once()
    assert (record["request"]["cpus"], lab.aws.desired()) == (11, 4)


def test_no_node_matches_any_instance(lab):
    lab.add_group(5, joins=False)
    lab.configure(autoscaling={"orphan_instance_uptime_threshold_seconds": 1})
    for _ in range(3):
        assert "orphan_brake" in reasons(lab.once())
        time.sleep(0.6)
    assert lab.aws.door.writes() == []


def test_the_idle_nodes_go_without_scale_in_protection(lab):
    nodes = lab.add_group(6)
    lab.add_pods(*(pod(f"on-{node}", "2750m", node=node) for node in nodes[::2]))
    lab.configure()
    lab.once()
    assert [f"node-{instance[2:10]}" for instance in lab.aws.instances()] == nodes[::2]
    assert set(lab.aws.door.writes()) == {"TerminateInstanceInAutoScalingGroup"}


def test_an_empty_group_reaches_its_size_in_one_cycle(lab):
    lab.add_group(0)
    lab.add_pods(*(pod(f"p{n}", "3") for n in range(5)))
    lab.configure()
    lab.once()
    assert lab.aws.desired() == 11


def test_it_grows_once_while_nodes_boot(lab):
    busy(lab, 2, "3")
    lab.kubelets.join_seconds = 600
    lab.add_pods(pod("a", "3"), pod("b", "3"))
    lab.configure()
    for _ in range(3):
        lab.once()
    assert lab.aws.door.writes() == ["SetDesiredCapacity"]


def test_pod_slots(lab):
    nodes = lab.add_group(2, shape={"pods": "8"})
    lab.add_pods(*(pod(f"p{n}", "10m", node=nodes[n % 2]) for n in range(16)), pod("a", "10m"), pod("b", "10m"))
    lab.configure()
    lab.once()
    assert lab.aws.desired() == 3


def test_a_disruption_budget_that_allows_none(lab):
    lab.add_group(3)
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    lab.kube.create(kube.DEPLOYMENTS, kube.deployment("web", 9, "50m", topologySpreadConstraints=[spread]))
    lab.kube.create(kube.BUDGETS, kube.budget("web", {"app": "web"}, minAvailable=9))
    wait_for(lambda: lab.kube.get(f"{kube.BUDGETS}/web")["status"]["currentHealthy"] == 9, "the budget")
    lab.configure()
    assert "default/web allows 0" in reasons(lab.once())["disruption_budget"]
    assert lab.aws.desired() == 3


@pytest.mark.parametrize(("memory", "megabytes"), [("1288490188800m", 1288.490189), ("129e6", 129)])
def test_odd_quantities(lab, memory, megabytes):
    busy(lab, 1, "1", memory=memory)
    lab.configure()
    assert lab.once()["request"]["mem"] == megabytes


def test_a_drain_evicts_waits_and_stops_daemons_last(lab):
    theirs = {"key": "theirs", "effect": "PreferNoSchedule"}
    keeper, victim = lab.add_group(2, shape={"taints": [theirs]})
    lab.add_pods(
        pod("precious", node=keeper, annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}),
        pod("slow", node=victim, terminationGracePeriodSeconds=5),
        pod("agent", "10m", node=victim, controller="DaemonSet"),
    )
    lab.configure()
    earlier, began = len(lab.audited()), time.monotonic()
    assert [removal["node"] for removal in lab.once()["removals"]] == [victim]
    assert time.monotonic() - began > 5
    evictions = [path for _, path in lab.audited()[earlier:] if path.endswith("/eviction")]
    assert evictions == [f"{kube.PODS}/slow/eviction", f"{kube.PODS}/agent/eviction"]
    assert lab.aws.desired() == 1


def test_a_timed_out_drain_takes_off_only_its_own_taint(lab):
    theirs = {"key": "theirs", "effect": "PreferNoSchedule"}
    keeper, victim = lab.add_group(2, shape={"taints": [theirs]})
    lab.add_pods(pod("bare", node=keeper, controller=None), pod("slow", node=victim, terminationGracePeriodSeconds=600))
    lab.configure(draining={"draining_time_threshold_seconds": 5})
    assert [outcome["result"] for outcome in lab.once(status=1)["outcomes"]] == ["timed_out"]
    assert lab.kube.get(f"{kube.NODES}/{victim}")["spec"]["taints"] == [theirs]


def test_a_pod_that_the_kubelet_rejects(lab):
    (node,) = busy(lab, 1, "13920m", {"cpu": "15890m"})
    lab.add_pods(pod("job", "2", node=node))
    message = "Pod was rejected: Node didn't have enough resource: cpu, requested: 2000, used: 13920, capacity: 15890"
    lab.kube.patch(f"{kube.PODS}/job/status", {"status": {"phase": "Failed", "reason": "OutOfcpu", "message": message}})
    lab.configure(autoscaling={"setpoint": 0.9})
    record = lab.once()
    assert (record["request"]["cpus"], lab.aws.desired()) == (13.92, 1)
    assert f"{node}, which was short of 0.03 cpu" in reasons(record)["pod_rejected"]


def test_numa_zones_are_read_where_they_exist(lab):
    (node,) = busy(lab, 1, "10", {"cpu": "16"})
    free_form = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    group, definitions = "topology.node.k8s.io", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    definition = {
        "metadata": {
            "name": f"noderesourcetopologies.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"plural": "noderesourcetopologies", "kind": "NodeResourceTopology"},
            "versions": [{"name": "v1alpha2", "served": True, "storage": True, "schema": free_form}],
        },
    }
    guaranteed = pod("pinned", schedulerName="topology-aware")
    guaranteed["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "4", "memory": "1Gi"}}
    lab.kube.create(kube.PODS, guaranteed)
    unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    lab.kube.patch(f"{kube.PODS}/pinned/status", {"status": {"conditions": [unschedulable]}})
    lab.configure()
    assert lab.once("--dry-run")["pending"][0]["reason"]["code"] == "pod_has_room"

    lab.kube.create(definitions, definition)
    try:
        cpu = {"name": "cpu", "capacity": "8", "allocatable": "8", "available": "3"}
        topology = {
            "apiVersion": f"{group}/v1alpha2",
            "kind": "NodeResourceTopology",
            "metadata": {"name": node},
            "attributes": [{"name": "topologyManagerPolicy", "value": "single-numa-node"}],
            "zones": [{"name": f"node-{n}", "type": "Node", "resources": [cpu]} for n in range(2)],
        }
        path = f"/apis/{group}/v1alpha2/noderesourcetopologies"
        wait_for(lambda: lab.kube.call("POST", path, topology, ignore=(404,)), "the definition")
        assert lab.once("--dry-run")["pending"][0]["reason"]["code"] == "pod_needs_node"
    finally:
        lab.kube.delete(f"{definitions}/noderesourcetopologies.{group}")
