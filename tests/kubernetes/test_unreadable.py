"""One bad object, or one failed read, is a doubt. It never stops growth."""

import pytest
from msgspec import structs

from clusterman import Autoscaler, PoolId, PoolManager
from clusterman.core.groups import Instance
from clusterman.errors import ObservationError
from clusterman.kubernetes import api
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.scheduler import KubernetesScheduler
from clusterman.storage.sqlite import SqliteStore
from tests.support.api_server import listing
from tests.support.builders import *
from tests.support.lab import kube

UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}
BAD = {"name": "bad"}
EXTRAS = ["poddisruptionbudgets", "persistentvolumeclaims", "persistentvolumes", "namespaces", "nodemigrations"]


def pod(name, cpu="3", node=None, status=UNSCHEDULABLE, **spec):
    manifest = kube.pod(name, cpu, node=node or "", **spec) | {"status": status}
    manifest["metadata"] |= {"namespace": "d", "uid": name}
    return manifest


def asking(name, resource, quantity, **fields):
    return pod(name, containers=[kube.container(**{resource: quantity})], **fields)


class Scene:
    """One full node, and a pending pod that needs every kind of object to be read."""

    def __init__(self, server):
        self.world, self.server = pool(1), server
        (instance,) = self.world.cloud.group("a").instances
        term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"a": "b"}}}
        term["namespaceSelector"] = {"matchLabels": {"team": "x"}}
        waiting = pod(
            "waiting",
            volumes=[{"persistentVolumeClaim": {"claimName": "data"}}],
            affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
        )
        migration = {"cluster": "c", "pool": "p", "condition": {"trait": "kernel", "operator": "ge", "target": "1"}}
        self.objects = {
            "nodes": [kube.node("n", instance.id, labels={kube.POOL_LABEL: "default"})],
            "pods": [pod("running", node="n"), waiting],
            "poddisruptionbudgets": [kube.budget("b", {"a": "b"})],
            "persistentvolumeclaims": [{"metadata": {"name": "data", "namespace": "d"}, "spec": {"volumeName": "v"}}],
            "persistentvolumes": [{"metadata": {"name": "v", "labels": {ZONE: "us-west-2a__zone-a"}}}],
            "namespaces": [{"metadata": {"name": "d", "labels": {"team": "x"}}}],
            "nodemigrations": [{"metadata": {"name": "m"}, "spec": migration}],
            "noderesourcetopologies": [],
        }
        for resource in self.objects:
            server.routes[resource] = lambda request: listing(*self.objects[request.resource])
        server.routes["n"] = lambda request: (200, self.objects["nodes"][0])
        self.scheduler = KubernetesScheduler(api.Api(Credentials(server.kubeconfig, None)), migrating=PoolId("c", "p"))

    def run(self):
        world = self.world
        store = SqliteStore(self.server.kubeconfig.with_name("db"), world.pool)
        return Autoscaler(
            world.pool, generous(max_capacity=9), PoolManager(world.cloud, self.scheduler, world), store
        ).run()


@pytest.fixture
def scene(server, monkeypatch):
    monkeypatch.setattr(api, "_RETRY_DELAYS_SECONDS", (0, 0))
    return Scene(server)


@pytest.mark.parametrize(
    ("resource", "manifest"),
    [
        ("pods", pod("bad", "-1")),
        ("pods", pod("bad", priority="high")),
        ("pods", pod("bad", status={"startTime": "0000-01-01T00:00:00Z"})),
        ("nodes", kube.node("bad", memory="lots")),
        ("nodes", {"metadata": BAD, "spec": {"taints": 5}}),
        ("poddisruptionbudgets", {"metadata": BAD, "status": {"disruptionsAllowed": 1e102}}),
        ("persistentvolumeclaims", {"metadata": BAD, "spec": {"volumeName": 1}}),
        ("persistentvolumes", {"metadata": BAD, "spec": []}),
        ("namespaces", {"metadata": {**BAD, "labels": {"a": 1}}}),
        ("nodemigrations", {"metadata": BAD, "spec": {"label_selectors": "a=b"}}),
        (
            "noderesourcetopologies",
            {"metadata": BAD, "zones": [{"name": "z", "resources": [{**BAD, "available": -1}]}]},
        ),
    ],
)
def test_an_unreadable_object_is_named_and_the_pool_grows(scene, resource, manifest):
    scene.objects[resource].insert(0, manifest)
    assert f"bad in {resource} cannot be read" in message(scene.run(), "incomplete_data")
    assert desired(scene.world)[0] > 1


def test_an_item_that_is_not_an_object_is_a_doubt(scene):
    scene.objects["pods"].append(None)
    assert "an object with no name in pods" in message(scene.run(), "incomplete_data")


@pytest.mark.parametrize("resource", ["cpu", "memory", "nvidia.com/gpu", "ephemeral-storage"])
@pytest.mark.parametrize("node", [None, "n"])
def test_huge_requests_are_clamped_and_the_pool_grows(scene, resource, node):
    refused = {"phase": "Failed", "reason": "OutOfmemory", "startTime": "2026-01-01T00:00:00Z"}
    scene.objects["pods"] += [asking(f"huge-{n}", resource, "1e102", node=node) for n in range(150)]
    scene.objects["pods"].append(
        pod("refused", node="n", status=refused, containers=[kube.container(**{resource: "1e102"})] * 3)
    )
    assert scene.run().ok
    assert desired(scene.world)[0] > 1
    assert scene.run().ok


@pytest.mark.parametrize("resource", [*EXTRAS, "nodes", "pods"])
def test_an_object_that_becomes_unreadable_keeps_its_last_known_state(scene, resource):
    before = scene.scheduler.cluster()
    scene.objects[resource][0]["metadata"]["generation"] = "new"
    after = scene.scheduler.cluster()
    assert len(after.doubts) == 1
    assert structs.replace(after, doubts=()) == before


@pytest.mark.parametrize("resource", EXTRAS)
def test_a_failed_read_keeps_the_last_known_objects(scene, resource):
    before = scene.scheduler.cluster()
    scene.server.routes[resource] = lambda request: (503, {})
    after = scene.scheduler.cluster()
    assert resource in after.doubts[0]
    assert structs.replace(after, doubts=()) == before


@pytest.mark.parametrize("resource", EXTRAS)
def test_the_pool_grows_though_a_resource_was_never_read(scene, resource):
    scene.server.routes[resource] = lambda request: (503, {})
    assert scene.run().pending[0].reason.code == "pod_needs_node"


@pytest.mark.parametrize("how", ["unreadable", "out of date"])
def test_a_claim_that_may_exist_does_not_stop_its_pod_from_getting_a_node(scene, how):
    if how == "unreadable":
        scene.objects["persistentvolumeclaims"][0]["spec"] = 5
    else:
        scene.objects["persistentvolumeclaims"].clear()
        scene.scheduler.cluster()
        scene.server.routes["persistentvolumeclaims"] = lambda request: (503, {})
    assert scene.run().pending[0].reason.code == "pod_needs_node"


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_read_is_retried(scene, status):
    answers = iter([(status, {}), (status, {}), listing(*scene.objects["nodes"])])
    scene.server.routes["nodes"] = lambda request: next(answers)
    assert [node.name for node in scene.scheduler.cluster().nodes] == ["n"]


def test_an_unreadable_pod_protects_its_node_in_a_fresh_read(scene):
    scene.objects["pods"] = [pod("bad", "-1", node="n")]
    assert "pod d/bad cannot be read" in scene.scheduler.node("n").load.protection


def test_an_instance_is_not_called_an_orphan_while_a_node_is_unreadable(scene):
    scene.objects["nodes"].append(kube.node("bad", "i-2", memory="lots"))
    assert scene.scheduler.has_node(scene.world.cloud.group("a").instances[0])
    with pytest.raises(ObservationError, match="may be node bad"):
        scene.scheduler.has_node(Instance("i-2"))
