import queue

import pytest

from clusterman.errors import ObservationError
from clusterman.kubernetes import watching
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.credentials import Credentials
from tests.support.api_server import listing
from tests.support.lab.processes import wait_for

END = object()


def pod(name, node="n", version="2", cpu="1"):
    status = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}
    spec = {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": cpu}}}]}
    return {"metadata": {"name": name, "namespace": "d", "resourceVersion": version}, "spec": spec, "status": status}


class Pods:
    """The pods route: `listed` answers a listing, and whatever is put in `events` is sent to the watch."""

    def __init__(self):
        self.listed, self.events, self.watched_from = listing(pod("a")), queue.SimpleQueue(), []

    def __call__(self, request):
        if "watch" not in request.query:
            return self.listed
        self.watched_from.append(request.query["resourceVersion"])
        return 200, iter(self.events.get, END)

    def send(self, kind, content):
        self.events.put({"type": kind, "object": content})


@pytest.fixture
def pods(server):
    node = {"metadata": {"name": "n"}}
    server.routes["nodes"] = lambda request: request._nothing(request) if "watch" in request.query else listing(node)
    route = server.routes["pods"] = Pods()
    yield route
    for _ in route.watched_from:
        route.events.put(END)


def watch(server, seconds=30):
    scheduler = watching.WatchingScheduler(Api(Credentials(server.kubeconfig, None)), seconds=seconds)
    scheduler.cluster()
    return scheduler


def until_cpu(scheduler, millicores):
    wait_for(lambda: scheduler.cluster().nodes[0].load.requested.get("cpu", 0) == millicores, millicores, 20, 0.01)


def test_changes_keep_the_totals_and_a_new_pending_pod_is_announced_once(server, pods):
    scheduler, announced = watch(server), []
    scheduler.cache.on_unschedulable = announced.append
    untouched = scheduler.cluster().nodes[0]
    for kind, content in [
        ("ADDED", pod("b", "")),
        ("MODIFIED", pod("b", "", cpu="2")),
        ("MODIFIED", pod("a", version="3")),
    ]:
        pods.send(kind, content)
    wait_for(lambda: scheduler.cache.pods.version == "3", "the events", every=0.01)
    assert scheduler.cluster().nodes[0] is untouched
    pods.send("MODIFIED", pod("b", cpu="2"))
    pods.send("DELETED", pod("a"))
    until_cpu(scheduler, 2000)
    assert ([found.name for found in announced], scheduler.cluster().pending) == (["b"], ())
    scheduler.close()


def test_a_watch_resumes_from_a_bookmark(server, pods):
    scheduler = watch(server, 2)
    pods.send("BOOKMARK", {"metadata": {"resourceVersion": "77"}})
    pods.events.put(END)
    wait_for(lambda: len(pods.watched_from) == 2, "a second watch", every=0.01)
    assert pods.watched_from == ["1", "77"]
    scheduler.close()


@pytest.mark.parametrize(
    "event", [("ERROR", {"code": 410}), ("ADDED", {"spec": 5}), None], ids=["410", "garbage", "silence"]
)
def test_a_broken_watch_is_doubt_until_a_listing_succeeds(server, pods, event):
    scheduler = watch(server, 30 if event else 0.3)
    pods.listed = 401, {}
    if event:
        pods.send(*event)

    def doubts():
        return [doubt for doubt in scheduler.cluster().doubts if "pods" in doubt]

    wait_for(lambda: any("401" in doubt for doubt in doubts()), "doubt", every=0.01)
    assert len(scheduler.cluster().nodes[0].pods) == 1, "a refusal was mistaken for an empty list"
    pods.listed = listing(pod("c", cpu="3"))
    until_cpu(scheduler, 3000)
    wait_for(lambda: not doubts(), "the doubt to pass", every=0.01)
    scheduler.close()


def test_a_cache_that_stays_stale_is_an_error(server, pods, monkeypatch):
    scheduler = watch(server)
    pods.listed = 500, {}
    pods.send("ERROR", {"code": 410})
    wait_for(lambda: scheduler.cluster().doubts, "doubt", every=0.01)
    monkeypatch.setattr(watching, "_GIVE_UP_SECONDS", 0)
    with pytest.raises(ObservationError, match="watch on pods"):
        scheduler.cluster()
    scheduler.close()
