"""The real kube-scheduler judges our fit of volumes and devices. In each round, one pod is tried in every scene."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from acceptance.claim_scenes import COMMON, NAMESPACE, Scene
from clusterman.kubernetes import wire
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.scheduler import KubernetesScheduler
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import PackingState
from tests.support import claims
from tests.support.lab import Lab
from tests.support.lab.processes import wait_for

PLACEMENTS = int(os.environ.get("ORACLE_PLACEMENTS", 300))
ROUNDS = 5
SELECTED_NODE = "volume.kubernetes.io/selected-node"
PODS, CLAIMS = (f"/api/v1/namespaces/{NAMESPACE}/{name}" for name in ("pods", "persistentvolumeclaims"))
UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}
# Parts of our explanations. Each must be the cause of some refusals, or that rule was never put to the test.
CAUSES = [
    "attach slot",
    "volume that needs topology.kubernetes.io/zone",
    "volume that needs topology.kubernetes.io/region",
    "volume that needs failure-domain",
    "volume that needs kubernetes.io/hostname",
    "immediate binding",
    "ReadWriteOncePod",
    "no free volume",
    "which is missing",
    "no such devices",
    "too few of those that match",
    "claims a device that needs",
]


@pytest.fixture
def own_lab(tmp_path):
    """Starting servers takes less time than deleting what this test creates."""
    with Lab(tmp_path) as lab:
        labels = {"resource.kubernetes.io/admin-access": "true"}
        lab.kube.create("/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": labels}})
        yield lab


def in_parallel(work, items):
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(work, items))


def prepare(lab, scene):
    """Creates the scene's next pod and what it needs. A gate keeps the pod from the scheduler until all are there."""
    pod, ephemeral = scene.candidate()
    for manifest in scene.objects:
        claims.create(lab.kube, manifest)
    scene.objects.clear()
    if ephemeral is None:
        return pod
    pod["spec"]["schedulingGates"] = [{"name": "example.com/wait"}]
    pod = lab.kube.create(PODS, pod)
    name = f"{pod['metadata']['name']}-scratch"
    claims.create(lab.kube, claims.claim(name, kind=ephemeral, namespace=NAMESPACE, pod=pod))
    del pod["spec"]["schedulingGates"]
    return pod


def submit(lab, pod):
    if "uid" in pod["metadata"]:
        lab.kube.patch(f"{PODS}/{pod['metadata']['name']}", {"spec": {"schedulingGates": None}})
    else:
        lab.kube.create(PODS, pod)


def our_verdicts(scheduler, pods, assumed):
    """For each pod: why each node of its scene refuses it, or None."""
    scheduler.cluster()
    waiting = [pod | {"status": UNSCHEDULABLE} for pod in pods.values()]
    for manifest in [*assumed, *waiting]:
        scheduler.cache.pods.update(msgspec.convert(manifest, wire.Pod), deleted=False)
    cluster = scheduler.cache.cluster(0)
    state, bins = PackingState(cluster), {node.name: Bin.of_node(node) for node in cluster.nodes}
    pending, verdicts = {pod.name: pod for pod in cluster.pending}, {}
    for scene, manifest in pods.items():
        rules = state.rules(pending[manifest["metadata"]["name"]])
        refusals = {node: rules.refusal(bins[node]) for node in scene.nodes}
        verdicts[scene] = {node: refusal and rules.explain(refusal, bins[node]) for node, refusal in refusals.items()}
    return verdicts


def selected_nodes(lab):
    found = {each["metadata"]["name"]: each["metadata"].get("annotations", {}) for each in lab.kube.list(CLAIMS)}
    return {name: annotations[SELECTED_NODE] for name, annotations in found.items() if SELECTED_NODE in annotations}


def their_verdicts(lab, pods, selected_before):
    """For each pod: its node or None, and the pod. Nothing provisions volumes, so a claim may have to name the node."""

    def verdicts():
        listed = {pod["metadata"]["name"]: pod for pod in lab.kube.list(PODS)}
        selected = {name: node for name, node in selected_nodes(lab).items() if name not in selected_before}
        found = {}
        for scene, manifest in pods.items():
            pod = listed[name := manifest["metadata"]["name"]]
            volumes = (each.get("persistentVolumeClaim", {}) for each in pod["spec"].get("volumes", ()))
            names = [f"{name}-scratch", *(volume.get("claimName") for volume in volumes)]
            node = pod["spec"].get("nodeName") or next(filter(None, map(selected.get, names)), None)
            reasons = {condition.get("reason") for condition in pod["status"].get("conditions", ())}
            if not node and not reasons & {"Unschedulable", "SchedulerError"}:
                return None
            found[scene] = node, pod
        return found

    return wait_for(verdicts, "the scheduler", 300, every=PLACEMENTS / 600)


def test_we_say_fits_exactly_when_the_scheduler_chooses_a_node(own_lab):
    lab = own_lab
    for manifest in COMMON:
        claims.create(lab.kube, manifest)
    scheduler = KubernetesScheduler(Api(Credentials(lab.kubeconfig("admin"), None), timeout=60))
    scenes, assumed = [Scene(seed) for seed in range(PLACEMENTS // ROUNDS)], []
    outcomes, causes, disagreements = Counter(), Counter(), []
    while (left := PLACEMENTS - outcomes.total()) > 0:
        pods = dict(zip(scenes[:left], in_parallel(lambda scene: prepare(lab, scene), scenes[:left]), strict=True))
        ours, selected = our_verdicts(scheduler, pods, assumed), selected_nodes(lab)
        in_parallel(lambda pod: submit(lab, pod), pods.values())
        refused = []
        for scene, (node, pod) in their_verdicts(lab, pods, selected).items():
            if (ours[scene][node] is not None) if node else (None in ours[scene].values()):
                theirs = node or pod["status"]["conditions"][0]["message"]
                disagreements.append(f"{pod['metadata']['name']}: we say {ours[scene]}, the scheduler {theirs}")
            outcomes[scene.kind, "placed" if node else "refused"] += 1
            if not node:
                causes.update(cause for cause in CAUSES if any(cause in (why or "") for why in ours[scene].values()))
                refused.append(f"{PODS}/{pod['metadata']['name']}")
            elif not pod["spec"].get("nodeName"):
                # It waits for its volume. The scheduler counts it on the node, but has not written down its devices.
                assumed.append(pod | {"spec": pod["spec"] | {"nodeName": node}})
                if scene.kind == "both":
                    scenes.remove(scene)
        in_parallel(lab.kube.delete, refused)
    print(f"{dict(sorted(outcomes.items()))}; causes of refusals: {dict(causes.most_common())}")
    assert not disagreements, "\n".join(disagreements)
    assert (
        min(outcomes[kind, end] for kind in ("volumes", "devices") for end in ("placed", "refused")) > PLACEMENTS / 10
    )
    untested = set(CAUSES) - set(causes)
    assert len(untested) <= (0 if PLACEMENTS >= 2000 else 3), "too many rules were never put to the test"
