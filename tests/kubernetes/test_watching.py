import queue

import pytest

from clusterman.errors import ObservationError
from clusterman.kubernetes import watching
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.credentials import Credentials
from tests.support.api_server import DROP, listing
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
    "event",
    [
        ("ERROR", {"code": 410}),
        ("ADDED", {"spec": 5}),
        ("ERROR", {"code": 504, "message": "Too large resource version"}),
    ],
    ids=["410", "garbage", "restored etcd"],
)
def test_a_watch_that_cannot_resume_is_doubt_until_a_listing_succeeds(server, pods, event):
    scheduler = watch(server)
    pods.listed = 401, {}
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


def listings(server):
    return sum(request.resource == "pods" and "watch" not in request.query for request in server.requests)


@pytest.mark.parametrize("failure", [[DROP], [{"type": "ERROR", "object": {"code": 500}}, END]], ids=["dropped", "500"])
def test_a_broken_watch_resumes_from_the_last_version_without_listing(server, pods, failure):
    scheduler = watch(server)
    pods.send("ADDED", pod("b", version="7"))
    for event in failure:
        pods.events.put(event)
    wait_for(lambda: len(pods.watched_from) == 2, "a second watch", every=0.01)
    assert pods.watched_from == ["1", "7"]
    assert "watch on pods" in scheduler.cluster().doubts[0]
    pods.send("DELETED", pod("a", version="8"))
    pods.events.put(END)
    wait_for(lambda: not scheduler.cluster().doubts, "the doubt to pass", every=0.01)
    assert [found.name for found in scheduler.cluster().nodes[0].pods] == ["b"]
    assert listings(server) == 1
    scheduler.close()


def test_a_silent_watch_is_resumed_and_is_replaced_by_listing_if_it_stays_silent(server, pods, monkeypatch):
    scheduler = watch(server, 0.2)
    wait_for(lambda: len(pods.watched_from) > 1, "a second watch", every=0.01)
    assert any("watch on pods" in doubt for doubt in scheduler.cluster().doubts)
    assert listings(server) == 1
    pods.listed = listing(pod("c", cpu="3"))
    monkeypatch.setattr(watching, "_RELIST_SECONDS", 0)
    until_cpu(scheduler, 3000)
    scheduler.close()


@pytest.mark.parametrize("cpu", ["-1", [1]])
@pytest.mark.parametrize("ending", [("MODIFIED", "3", 3000), ("DELETED", "-1", 0)])
def test_an_unreadable_event_keeps_the_last_known_pod_until_the_next(server, pods, cpu, ending):
    scheduler, (kind, last_cpu, millicores) = watch(server), ending
    pods.send("MODIFIED", pod("a", version="3", cpu=cpu))
    pods.send("ADDED", pod("b", "", version="4"))
    wait_for(lambda: scheduler.cluster().pending, "the pending pod", every=0.01)
    until_cpu(scheduler, 1000)
    assert "d/a in pods cannot be read" in scheduler.cluster().doubts[0]
    pods.send(kind, pod("a", version="5", cpu=last_cpu))
    until_cpu(scheduler, millicores)
    assert scheduler.cluster().doubts == ()
    assert listings(server) == 1
    scheduler.close()


def test_budgets_that_hang_are_a_doubt_and_are_not_waited_for(server, pods, monkeypatch):
    monkeypatch.setattr(watching, "_FIRST_LISTING_WAIT_SECONDS", 0)
    server.routes["poddisruptionbudgets"] = lambda request: server.closing.wait()
    scheduler = watch(server)
    assert "poddisruptionbudgets cannot be read: it has not been listed yet" in scheduler.cluster().doubts
    scheduler.close()


@pytest.mark.parametrize(("status", "doubts"), [(404, 0), (403, 0), (401, 1)])
def test_only_a_resource_that_is_undefined_is_no_doubt(server, pods, status, doubts):
    server.routes["noderesourcetopologies"] = lambda request: (status, {})
    scheduler = watch(server)
    assert len(scheduler.cluster().doubts) == doubts
    scheduler.close()
