"""The real kube-scheduler judges our fit: we must say "fits" exactly when it binds the pod."""

import os
import random
import time
from collections import Counter

import msgspec
import pytest

from acceptance import scenes
from clusterman.kubernetes import wire
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.objects import to_pod
from clusterman.kubernetes.scheduler import KubernetesScheduler
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import PackingState
from clusterman.planner.fit.rules import Refusal
from tests.support.lab import kube
from tests.support.lab.processes import wait_for

SETS = int(os.environ.get("ORACLE_SETS", 400))
PODS_PER_SET = 3
ELSEWHERE = {Refusal.NUMA, Refusal.DEVICE, Refusal.DEVICE_TAKEN}  # test_oracle_claims.py has the devices


@pytest.fixture
def cluster(lab):
    for namespace, labels in scenes.NAMESPACES.items():
        lab.kube.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}}, ignore=(409,))
        for zone in "xyz":
            volume, claim = scenes.volume_and_claim(namespace, zone)
            lab.kube.call("POST", "/api/v1/persistentvolumes", volume, ignore=(409,))
            lab.kube.call("POST", f"/api/v1/namespaces/{namespace}/persistentvolumeclaims", claim, ignore=(409,))
    yield lab
    clear(lab)


def clear(lab):
    for namespace in scenes.NAMESPACES:
        lab.kube.delete(f"/api/v1/namespaces/{namespace}/pods")
    lab.kube.delete(kube.NODES)


def pods_path(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods"


def verdicts(lab, scheduler, manifest):
    """Our refusal of each node, and what the scheduler did."""
    created = lab.kube.create(pods_path(manifest), manifest)
    path = f"{pods_path(manifest)}/{manifest['metadata']['name']}"

    def judged():
        pod = lab.kube.get(path)
        refused = [c for c in pod["status"].get("conditions", ()) if c.get("reason") == "Unschedulable"]
        return pod if pod["spec"].get("nodeName") or refused else None

    theirs = wait_for(judged, "the scheduler", every=0.005)
    # Read while the pod exists, so that the volumes and namespaces that it needs are read too.
    cluster = scheduler.cluster()
    lab.kube.delete(path)
    uid = created["metadata"]["uid"]
    nodes = tuple(msgspec.structs.replace(n, pods=tuple(p for p in n.pods if p.uid != uid)) for n in cluster.nodes)
    pod = to_pod(msgspec.convert(theirs, wire.Pod)).pod
    rules = PackingState(msgspec.structs.replace(cluster, nodes=nodes)).rules(pod)
    return {node.name: rules.refusal(Bin.of_node(node)) for node in nodes}, theirs


def agree(ours, theirs):
    if node := theirs["spec"].get("nodeName"):
        return ours.get(node, "gone") is None
    return None not in ours.values()


def test_we_say_fits_exactly_when_the_scheduler_binds(cluster):
    lab = cluster
    scheduler = KubernetesScheduler(Api(Credentials(lab.kubeconfig("admin"), None)))
    outcomes, decisive, disagreements = Counter(), Counter(), []
    for seed in range(SETS):
        rng = random.Random(seed)
        clear(lab)
        names = [f"n{seed}-{n}" for n in range(rng.choice([1, 2, 2, 3, 4]))]
        for name in names:
            lab.kube.create(kube.NODES, scenes.node(rng, name))
        focus = (None, None, None, None, None, "spread", "spread", "ports")[seed % 8]
        for n in range(rng.randint(0, (4 if focus == "spread" else 2) * len(names))):
            resident = scenes.pod(rng, f"resident-{n}", names, focus, resident=True)
            lab.kube.create(pods_path(resident), resident)
        for n in range(PODS_PER_SET):
            manifest = scenes.pod(rng, f"candidate-{n}", names, focus, resident=False)
            ours, theirs = verdicts(lab, scheduler, manifest)
            if not agree(ours, theirs):
                # The scheduler's cache may have lagged behind the set-up. A real difference survives a second asking.
                time.sleep(1)
                outcomes["asked twice"] += 1
                ours, theirs = verdicts(lab, scheduler, manifest)
            if not agree(ours, theirs):
                disagreements.append((seed, n, ours, theirs["spec"].get("nodeName"), theirs["status"]["conditions"]))
            outcomes["bound" if theirs["spec"].get("nodeName") else "refused"] += 1
            if None not in ours.values():
                decisive.update(set(ours.values()))
    print(f"{SETS} sets: {dict(outcomes)}; refusals that decided: { {r.name: n for r, n in decisive.most_common()} }")
    assert disagreements == []
    assert min(outcomes["bound"], outcomes["refused"]) > SETS * PODS_PER_SET / 4
    assert set(decisive) == set(Refusal) - ELSEWHERE, "a filter was never put to the test"
