import sys

import pytest
from kubernetes.config import incluster_config

from clusterman.errors import ActionError, ConfigError, ObservationError
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.scheduler import KubernetesScheduler
from clusterman.simulator.cluster import make_pod
from tests.support.api_server import listing


def scheduler(server, **credentials):
    return KubernetesScheduler(Api(Credentials(server.kubeconfig, None, **credentials), timeout=0.5))


def named(name):
    return {"metadata": {"name": name}}


def paged(second_page):
    return lambda request: second_page() if "continue" in request.query else listing(named("a"), token="next")


def test_every_page_is_read_and_an_expired_listing_begins_again(server):
    answers = iter([(410, {}), listing(named("b"))])
    server.routes["nodes"] = paged(lambda: next(answers))
    assert sorted(node.name for node in scheduler(server).cluster().nodes) == ["a", "b"]
    assert all(request.query["limit"] == "500" for request in server.requests)


@pytest.mark.parametrize("answer", [(429, {}), (401, {}), (500, {}), (200, {}), (302, {})])
def test_a_partial_listing_is_an_error(server, answer):
    server.routes["nodes"] = paged(lambda: answer)
    with pytest.raises(ObservationError):
        scheduler(server).cluster()


def test_a_silent_server_times_out(server):
    server.routes["pods"] = lambda request: server.closing.wait()
    with pytest.raises(ObservationError, match=r"did not answer GET /api/v1/pods within 0\.5 s"):
        scheduler(server).cluster()


def test_unreadable_budgets_are_doubt_and_absent_topologies_are_not(server):
    server.routes["noderesourcetopologies"] = lambda request: (404, {})
    assert scheduler(server).cluster().doubts == ()
    server.routes["poddisruptionbudgets"] = lambda request: (403, {})
    assert "poddisruptionbudgets" in scheduler(server).cluster().doubts[0]


def test_an_expired_token_is_renewed(server):
    subject = scheduler(server)
    subject.cluster()
    server.routes["nodes"] = lambda request: (
        listing(named("a")) if "second" in request.headers["authorization"] else (401, {})
    )
    server.write_kubeconfig({"token": "second"})
    assert len(subject.cluster().nodes) == 1


def test_a_hung_exec_plugin_times_out(server):
    plugin = {"apiVersion": "v1", "command": sys.executable, "args": ["-c", "import time; time.sleep(3)"]}
    server.write_kubeconfig({"exec": plugin})
    with pytest.raises(ObservationError, match="exec plugin"):
        scheduler(server, plugin_timeout=0.2).cluster()


def test_a_malformed_kubeconfig_is_not_quoted(server):
    server.kubeconfig.write_text("token: hunter2: [")
    with pytest.raises(ConfigError, match="malformed") as raised:
        scheduler(server).cluster()
    assert "hunter2" not in str(raised.value)


def test_the_service_account_is_used_only_when_no_kubeconfig_is_named(server, monkeypatch, tmp_path):
    for constant in ("SERVICE_TOKEN_FILENAME", "SERVICE_CERT_FILENAME"):
        (tmp_path / constant).write_text("mounted")
        monkeypatch.setattr(incluster_config, constant, str(tmp_path / constant))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.2")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "9")
    monkeypatch.delenv("KUBECONFIG")
    assert Credentials(None, None).current()[1:] == ("https://127.0.0.2:9", {"authorization": "bearer mounted"})
    assert Credentials(server.kubeconfig, None).current()[1] == f"http://127.0.0.1:{server.server_port}"


def test_a_taint_is_conditional_and_keeps_what_arrived_meanwhile(server):
    theirs = {"key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}
    answers = iter(
        [
            (200, {"metadata": {"resourceVersion": "1"}}),
            (409, {}),
            (200, {"metadata": {"resourceVersion": "2"}, "spec": {"taints": [theirs]}}),
            (200, {}),
        ]
    )
    server.routes["n"] = lambda request: next(answers)
    scheduler(server).taint("n", 99.5)
    ours = {"key": "clusterman.yelp.com/terminating", "value": "99", "effect": "NoSchedule"}
    assert server.requests[-1].body == {"metadata": {"resourceVersion": "2"}, "spec": {"taints": [theirs, ours]}}


@pytest.mark.parametrize(("status", "accepted"), [(201, True), (404, True), (409, True), (429, False), (500, None)])
def test_evictions(server, status, accepted):
    server.routes["eviction"] = lambda request: (status, {})
    if accepted is None:
        with pytest.raises(ActionError):
            scheduler(server).evict(make_pod("p"))
    else:
        assert scheduler(server).evict(make_pod("p")) is accepted
    (request,) = server.requests
    assert (request.body["apiVersion"], request.body["deleteOptions"]) == ("policy/v1", {"preconditions": {"uid": "p"}})


def test_a_label_patch_names_only_our_labels(server):
    server.routes["n"] = lambda request: (200, {})
    scheduler(server).label("n", {"pool": "a"})
    assert server.requests[-1].body == {"metadata": {"labels": {"pool": "a"}}}
