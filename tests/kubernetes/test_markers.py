"""Which pods keep a node, and which node goes first, from the pods' manifests."""

from datetime import UTC, datetime

import pytest

from clusterman.kubernetes import api
from clusterman.kubernetes import scheduler as reading
from clusterman.kubernetes.credentials import Credentials
from tests.support.api_server import listing
from tests.support.builders import kept, removed
from tests.support.lab import kube
from tests.support.saved_pool import SavedPool, why_kept

SAFE, DO_NOT_DISRUPT = "cluster-autoscaler.kubernetes.io/safe-to-evict", "karpenter.sh/do-not-disrupt"
DAEMON = "cluster-autoscaler.kubernetes.io/daemonset-pod"
STARTED, TEN_MINUTES_LATER = "2026-01-01T00:00:00Z", "2026-01-01T00:10:00Z"


def one_candidate(status=None, **fields):
    """Only a-0 could go."""
    pool = SavedPool()
    pool.node("a-0")
    pool.node("a-1")["metadata"]["creationTimestamp"] = TEN_MINUTES_LATER
    pool.pod("pinned", "a-1", controller=None)
    pool.pod("subject", "a-0", **fields)["status"] = {"startTime": STARTED} if status is None else status
    return pool


@pytest.mark.parametrize(
    ("controller", "annotations", "stays"),
    [
        ("DaemonSet", {SAFE: "false"}, False),
        ("Node", {SAFE: "false"}, False),
        ("ReplicaSet", {SAFE: "false"}, True),
        ("DaemonSet", {DO_NOT_DISRUPT: "true"}, True),
        ("DaemonSet", {"clusterman.com/safe_to_evict": "false"}, True),
        (None, {DAEMON: "true"}, False),
        ("Agent", {DAEMON: "true", SAFE: "false"}, False),
        (None, {DAEMON: "false"}, True),
        *(("Job", {DO_NOT_DISRUPT: ended}, False) for ended in ("2m", "10m", "9m59s", "0.1h", "500ms", "0s")),
        *(("Job", {DO_NOT_DISRUPT: running}, True) for running in ("601s", "1h30m", ".5h", "999999999999h")),
        *(("Job", {DO_NOT_DISRUPT: unreadable}, True) for unreadable in ("2", "2 m", "-2m", "1d", "m", "")),
        ("Job", {DO_NOT_DISRUPT: "2m", SAFE: "false"}, True),
        (None, {DO_NOT_DISRUPT: "2m"}, True),
    ],
)
def test_annotations_that_keep_a_node(controller, annotations, stays):
    record = one_candidate(controller=controller, annotations=annotations).plan()
    assert kept(record).get("a-0") == ("protected" if stays else None)
    assert removed(record) == ([] if stays else ["a-0"])


def test_a_pod_marked_as_a_daemon_needs_no_other_node():
    pool = one_candidate(
        controller="Agent", annotations={DAEMON: "true"}, nodeSelector={"kubernetes.io/hostname": "a-0"}
    )
    assert removed(pool.plan(max_tasks_to_kill=0)) == ["a-0"]


@pytest.mark.parametrize(("status", "words"), [(None, "ends at 2026-01-01 01:00:00 UTC"), ({}, "has not started")])
def test_a_protection_for_a_time_says_when_it_ends(status, words):
    assert words in why_kept(one_candidate(status, annotations={DO_NOT_DISRUPT: "1h"}).plan(), "a-0")


def test_a_protection_ends_although_the_pod_does_not_change(server, monkeypatch):
    node, _, _, pod = one_candidate(annotations={DO_NOT_DISRUPT: "2m"}).objects
    server.routes |= {"nodes": lambda _: listing(node), "a-0": lambda _: (200, node), "pods": lambda _: listing(pod)}
    scheduler = reading.KubernetesScheduler(api.Api(Credentials(server.kubeconfig, None)))
    started = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
    monkeypatch.setattr(reading.time, "time", lambda: started + 119)
    assert scheduler.cluster().nodes[0].load.protection
    assert scheduler.node("a-0").load.protection
    assert scheduler.cache.cluster(started + 120).nodes[0].load.protection is None
    monkeypatch.setattr(reading.time, "time", lambda: started + 120)
    assert scheduler.node("a-0").load.protection is None


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize(
    ("controller", "restarts"),
    [("Workflow", "Never"), ("SparkApplication", "Never"), ("Pod", "Never"), ("PyTorchJob", "OnFailure")],
)
def test_a_pod_that_runs_to_completion_is_evicted_last(controller, restarts, position):
    pool = SavedPool()
    for n in range(3):
        pool.node(f"a-{n}")
        if n == position:
            pool.pod("step", f"a-{n}", "1", controller=controller, restartPolicy=restarts)
        for replica in range(2) if n != position else ():
            pool.pod(f"web-{n}-{replica}", f"a-{n}", "1", controller="ReplicaSet", restartPolicy="Always")
    (gone,) = removed(pool.plan())
    assert gone != f"a-{position}"


def budget(name="web", healthy=1, desired=2, **spec):
    status = {"disruptionsAllowed": 0, "currentHealthy": healthy, "desiredHealthy": desired}
    manifest = kube.budget(name, {"app": "web"}, **spec)
    manifest["metadata"]["namespace"] = "default"
    return {"kind": "PodDisruptionBudget", **manifest, "status": status}


READY, UNREADY = ({"phase": "Running", "conditions": [{"type": "Ready", "status": s}]} for s in ("True", "False"))
PENDING = UNREADY | {"phase": "Pending"}
ALWAYS = {"unhealthyPodEvictionPolicy": "AlwaysAllow"}


@pytest.mark.parametrize(
    ("status", "budgets", "evictable"),
    [
        (PENDING, [budget()], True),
        (PENDING, [budget(), budget("other")], True),
        (UNREADY, [budget(**ALWAYS)], True),
        (UNREADY, [budget(healthy=2)], True),
        (UNREADY, [budget()], False),
        (UNREADY, [budget(healthy=0, desired=0)], False),
        (UNREADY, [budget(healthy=2, unhealthyPodEvictionPolicy="Future")], False),
        (UNREADY, [budget(**ALWAYS), budget("other", **ALWAYS)], False),
        (READY, [budget(healthy=2, **ALWAYS)], False),
        ({}, [budget(**ALWAYS)], False),
    ],
)
def test_a_budget_that_allows_nothing_guards_only_what_the_eviction_api_guards(status, budgets, evictable):
    record = one_candidate(status, labels={"app": "web"}).add(*budgets).plan()
    assert kept(record).get("a-0") == (None if evictable else "disruption_budget")
    assert removed(record) == (["a-0"] if evictable else [])
