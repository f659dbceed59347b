import contextlib
import threading

import pytest

from clusterman.kubernetes.api import Api
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.lease import LeaseElector
from tests.support.lab.processes import wait_for


class Lease:
    def __init__(self, spec):
        self.stored, self.broken, self._lock = (
            {"metadata": {"resourceVersion": 1}, "spec": spec},
            False,
            threading.Lock(),
        )

    def __call__(self, request):
        with self._lock:
            if self.broken:
                return 500, {}
            if request.command == "PUT":
                if request.body["metadata"] != self.stored["metadata"]:
                    return 409, {}
                version = self.stored["metadata"]["resourceVersion"] + 1
                self.stored = {"metadata": {"resourceVersion": version}, "spec": request.body["spec"]}
            return 200, self.stored


@pytest.fixture
def start_elector(server):
    electors = []

    def start_elector(identity):
        electors.append(LeaseElector(Api(Credentials(server.kubeconfig, None)), "ns", "lease", identity, 1.5))
        electors[-1].start(lambda: None)
        return electors[-1]

    yield start_elector
    for elector in electors:
        elector.close()


def test_the_only_leader_steps_down_while_it_cannot_renew(server, start_elector):
    lease = server.routes["lease"] = Lease({})
    electors = [start_elector(name) for name in "abc"]

    def leaders():
        count = sum(elector.leading for elector in electors)
        assert count <= 1
        return count

    wait_for(leaders, "a leader", every=0.01)
    lease.broken = True
    wait_for(lambda: not leaders(), "it to step down", every=0.01)
    lease.broken = False
    wait_for(leaders, "a leader again", every=0.01)


@pytest.mark.parametrize("renewed", ["1990-01-01T00:00:00.000000Z", "2990-01-01T00:00:00.000000Z"])
def test_the_holders_clock_is_ignored(server, start_elector, renewed):
    server.routes["lease"] = Lease({"holderIdentity": "other", "renewTime": renewed, "leaseDurationSeconds": 2})
    elector = start_elector("us")
    wait_for(lambda: elector.leading, "the takeover", every=0.01)
    assert [request.command for request in server.requests][:2] == ["GET", "GET"], (
        "it did not wait for the lease to expire"
    )


@pytest.fixture
def start_replica(server):
    """A process that runs the pools web and ci."""
    electors = []

    def start_replica(identity):
        api = Api(Credentials(server.kubeconfig, None))
        parent = LeaseElector(api, "ns", "all", identity, 1.5)
        pools = [LeaseElector(api, "ns", name, identity, 1.5, parent=parent) for name in ("web", "ci")]
        for elector in (*pools, parent):
            elector.start(lambda: None)
            electors.append(elector)
        return pools

    for name in ("all", "web", "ci"):
        server.routes[name] = Lease({})
    yield start_replica
    for elector in electors:
        elector.close()


def held_by(identity, seconds):
    return Lease({"holderIdentity": identity, "leaseDurationSeconds": seconds})


def test_replicas_never_split_the_pools(start_replica):
    replicas = [start_replica(name) for name in "abc"]
    wait_for(lambda: sum(pool.leading for pools in replicas for pool in pools) == 2, "both pools", every=0.01)
    assert sorted(sum(pool.leading for pool in pools) for pools in replicas) == [0, 0, 2]


def test_a_new_leader_takes_the_old_leaders_pools_at_once_but_not_another_daemons(server, start_replica):
    server.routes.update(all=held_by("crashed", 0), web=held_by("crashed", 600), ci=held_by("per-pool daemon", 600))
    web, ci = start_replica("us")
    wait_for(lambda: web.leading and ci.holder, "the takeover", every=0.01)
    assert (ci.leading, ci.holder) == (False, "per-pool daemon")


def test_the_replica_that_wins_the_parent_takes_its_children_at_once_but_not_another_daemons(server):
    def held_by(identity, seconds):
        return Lease({"holderIdentity": identity, "leaseDurationSeconds": seconds})

    server.routes |= {"all": held_by("dead", 0.5), "web": held_by("dead", 600), "ci": held_by("own daemon", 600)}
    api = Api(Credentials(server.kubeconfig, None))
    parent = LeaseElector(api, "ns", "all", "us", 1.5)
    web, ci = (LeaseElector(api, "ns", name, "us", 1.5, parent=parent) for name in ("web", "ci"))
    with contextlib.ExitStack() as stack:
        for elector in (parent, web, ci):
            elector.start(lambda: None)
            stack.callback(elector.close)
        wait_for(lambda: web.leading and ci.holder, "the takeover", every=0.01)
        assert not ci.leading
        server.routes["all"].broken = True
        wait_for(lambda: not parent.leading, "it to step down", every=0.01)
        assert not web.leading
