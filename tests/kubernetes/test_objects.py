import json

import msgspec
import pytest

from clusterman.core.pods import Role
from clusterman.core.quantities import amount_of
from clusterman.kubernetes import wire
from clusterman.kubernetes.objects import to_budget, to_node, to_pod, to_topology, to_volume
from tests.support.public_data import public_file

OWNED = [{"kind": "ReplicaSet", "name": "web", "controller": True}]


def container(cpu, name="main", **fields):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **fields}


def sidecar(cpu):
    return container(cpu, "sidecar", restartPolicy="Always")


def read(annotations=None, owners=OWNED, status=None, **spec):
    manifest = {
        "metadata": {"name": "p", "namespace": "n", "annotations": annotations, "ownerReferences": owners},
        "spec": {"nodeName": "node", "containers": [container("1")], **spec},
        "status": status or {},
    }
    return to_pod(msgspec.convert(manifest, wire.Pod))


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("memory", "1Gi", 2**30),
        ("memory", "1048576Ki", 2**30),
        ("memory", "1288490188800m", 1_288_490_189),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E", 10**18),
        ("memory", "1E3", 1000),
        ("memory", "1.5k", 1500),
        ("cpu", "100u", 1),
        ("cpu", ".5", 500),
        ("cpu", "15890m", 15_890),
        ("cpu", 0.1, 100),
        ("cpu", "1e-1000", 1),
        ("cpu", "0e999", 0),
        *(("memory", huge, 2**63 - 1) for huge in ("1e102", "10e999", "1E+102", 1e102, "9" * 40, "1e999999999")),
        pytest.param("memory", "9" * 5000, 2**63 - 1, id="5,000 digits"),
    ],
)
def test_quantities(resource, text, amount):
    assert amount_of(resource, text) == amount


@pytest.mark.parametrize("text", ["1K", "1_0", "NaN", "", "-1", "1e", "1 Gi"])
def test_bad_quantities(text):
    with pytest.raises(ValueError, match="not a quantity"):
        amount_of("memory", text)


def resizing(granted, running, reason=""):
    status = {"name": "main", "allocatedResources": {"cpu": granted}, "resources": {"requests": {"cpu": running}}}
    return {"containerStatuses": [status], "conditions": [{"type": "PodResizePending", "reason": reason}]}


@pytest.mark.parametrize(
    ("fields", "millicores"),
    [
        ({"containers": [container("1"), container("2", "b"), {"name": "c"}]}, 3000),
        ({"initContainers": [container("8", "init")]}, 8000),
        ({"initContainers": [sidecar("2")]}, 3000),
        ({"initContainers": [sidecar("2"), container("4", "init")]}, 6000),
        ({"initContainers": [container("4", "init"), sidecar("2")]}, 4000),
        ({"overhead": {"cpu": "250m"}}, 1250),
        ({"resources": {"requests": {"cpu": "3"}}, "overhead": {"cpu": "1"}}, 4000),
        ({"status": resizing("1", "2")}, 2000),
        ({"status": resizing("500m", "500m", "Deferred")}, 1000),
        ({"status": resizing("500m", "500m", "Infeasible")}, 500),
    ],
)
def test_effective_requests(fields, millicores):
    assert read(**fields).pod.needs.requests == (("cpu", millicores), ("pods", 1))


@pytest.mark.parametrize(
    ("annotations", "owners", "protected"),
    [
        (None, OWNED, False),
        (None, [], True),
        ({"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}, [], False),
        ({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}, OWNED, True),
        ({"clusterman.com/safe_to_evict": "Off"}, OWNED, True),
        ({"clusterman.com/safe_to_evict": "maybe"}, OWNED, True),
        ({"karpenter.sh/do-not-disrupt": "true"}, OWNED, True),
        ({"karpenter.sh/do-not-disrupt": "false"}, OWNED, False),
        ({"kubernetes.io/config.mirror": "abc"}, [], False),
    ],
)
def test_pod_protection(annotations, owners, protected):
    assert bool(read(annotations, owners).pod.protection) is protected


@pytest.mark.parametrize(("kind", "role"), [("DaemonSet", Role.DAEMON), ("Node", Role.DAEMON), ("Job", Role.BATCH)])
def test_roles(kind, role):
    assert read(owners=[{"kind": kind, "controller": True}]).pod.role is role


def test_only_unschedulable_pods_wait_and_finished_ones_hold_nothing():
    refused = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}
    assert read(nodeName="", status=refused).node == ""
    assert read(nodeName="") is None
    assert read(nodeName="", status=refused, schedulingGates=[{"name": "g"}]) is None
    assert read(status={"phase": "Succeeded"}) is read(status={"phase": "Failed", "reason": "Evicted"}) is None


@pytest.mark.parametrize(
    "text", ["cpu=2,memory=1Gi", " CPU = 2; memory=1Gi, ", '{"cpu": 2, "memory": "1Gi"}', "cpu: 2\nmemory: 1Gi\n"]
)
def test_a_companion(text):
    companion = read({"clusterman.com/companion-requests": text}).pod.companion
    assert companion == (("cpu", 2000), ("memory", 2**30), ("pods", 1))


@pytest.mark.parametrize("text", ["cpu", "cpu=lots", "{", '{"cpu": [1]}'])
def test_an_unreadable_companion_gets_a_warning(text, caplog):
    assert read({"clusterman.com/companion-requests": text}).pod.companion == ()
    assert "cpu=2,memory=4Gi" in caplog.text


@pytest.mark.parametrize(
    ("provider_id", "instance_id"), [("aws:///us-west-2a/i-1", "i-1"), ("aws:///z/extra/i-1", "i-1"), ("", None)]
)
def test_provider_ids_on_a_node_with_no_address(provider_id, instance_id):
    node = to_node(msgspec.convert({"spec": {"providerID": provider_id}}, wire.Node))
    assert (node.instance_id, node.addresses) == (instance_id, ())


@pytest.mark.parametrize(("value", "protected"), [("true", True), ("false", False), ("?", True)])
def test_node_protection(value, protected):
    manifest = {"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/scale-down-disabled": value}}}
    assert bool(to_node(msgspec.convert(manifest, wire.Node)).protection) is protected


def test_a_budget_whose_status_lags_allows_nothing():
    manifest = {"metadata": {"generation": 2}, "status": {"observedGeneration": 1, "disruptionsAllowed": 5}}
    assert to_budget(msgspec.convert(manifest, wire.Budget)).allowed == 0


def test_a_volume_with_only_a_zone_label():
    manifest = {"metadata": {"labels": {"failure-domain.beta.kubernetes.io/zone": "a__b"}}}
    (terms,) = to_volume(msgspec.convert(manifest, wire.PersistentVolume))
    assert [any(t.admits("n", {"topology.kubernetes.io/zone": zone}) for t in terms) for zone in "bc"] == [True, False]


def test_the_older_spelling_of_the_numa_policy():
    assert to_topology(wire.ResourceTopology(topology_policies=["SingleNUMANodePodLevel"])).single_numa_node


def test_real_responses():
    def items(name, kind):
        document = json.loads(public_file(f"k8s/{name}").read_bytes())
        return msgspec.convert(document["items"] if isinstance(document, dict) else document, list[kind])

    nodes = [to_node(raw) for raw in items("kurl_nodes.json", wire.Node)]
    pods = [to_pod(raw) for raw in items("kurl_pods_kube-system.json", wire.Pod)]
    assert (len(nodes), len(pods)) == (3, 15)
    assert {placed.node for placed in pods} <= {node.name for node in nodes}
    assert sum(placed.pod.role is Role.DAEMON for placed in pods) >= 10
