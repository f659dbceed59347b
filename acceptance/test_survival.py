"""Deaths and freezes. The lab fixture fails any test in which an instance ends with a task on it."""

import signal
import time

import pytest

from tests.support.lab import kube
from tests.support.lab.kube import pod

SETTINGS = {"autoscale_signal": {"period_minutes": 2 / 60}, "storage": {"backend": "kubernetes"}}


def mid_drain(lab, grace):
    """Three nodes, of which one is surplus and holds a pod that is slow to leave."""
    *keepers, victim = lab.add_group(3)
    lab.add_pods(*(pod(f"on-{node}", "2", node=node, controller=None) for node in keepers))
    lab.add_pods(pod("slow", "1", node=victim, terminationGracePeriodSeconds=grace))
    lab.configure(**SETTINGS)

    def evicted():
        return "deletionTimestamp" in lab.kube.get(f"{kube.PODS}/slow")["metadata"]

    return victim, evicted


def leader_of(*daemons):
    leaders = [daemon for daemon in daemons if daemon.gauge("clusterman_leader") == 1]
    assert len(leaders) <= 1
    return leaders[0] if leaders else None


@pytest.mark.parametrize(("how", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 0)])
def test_a_drain_is_resumed_after_a_kill(lab, how, status):
    victim, evicted = mid_drain(lab, 8)
    first = lab.daemon()
    first.wait_for(evicted, "the eviction")
    first.process.send_signal(how)
    assert (first.process.wait(30), lab.tainted(), lab.aws.desired()) == (status, [victim], 3)
    second = lab.daemon()
    second.wait_for(lambda: lab.aws.desired() == 2, "the termination")
    assert lab.aws.door.writes() == ["TerminateInstanceInAutoScalingGroup"]


def test_a_standby_takes_over_from_a_dead_leader_and_at_once_from_a_stopped_one(lab):
    _, evicted = mid_drain(lab, 10)
    daemons = [lab.daemon("--leader-elect") for _ in range(2)]
    leader = daemons[0].wait_for(lambda: leader_of(*daemons), "a leader")
    (standby,) = set(daemons) - {leader}
    leader.wait_for(evicted, "the eviction")
    standby.wait_for(lambda: standby.get("/readyz")[0] == 200, "the standby to be ready")
    assert standby.records() == []
    assert "already scaling" in lab.run("--once").stderr

    leader.process.kill()
    killed = time.monotonic()
    standby.wait_for(lambda: leader_of(standby), "the takeover")
    print(f"takeover after kill -9: {time.monotonic() - killed:.1f} s")
    standby.wait_for(lambda: lab.aws.desired() == 2, "the drain to be finished")
    assert lab.aws.door.writes() == ["TerminateInstanceInAutoScalingGroup"]

    assert standby.terminate() == 0
    lease = lab.kube.get("/apis/coordination.k8s.io/v1/namespaces/default/leases/clusterman-lab-default")
    assert (lease["spec"].get("holderIdentity", ""), lease["spec"]["leaseTransitions"]) == ("", 1)
    assert lab.once("--leader-elect")["applied_target"] == 2


def test_an_api_server_frozen_for_25_seconds(lab):
    _, evicted = mid_drain(lab, 12)
    daemon = lab.daemon("--leader-elect")
    daemon.wait_for(evicted, "the eviction")
    server = lab.processes.running["apiserver"]
    server.send_signal(signal.SIGSTOP)
    try:
        time.sleep(25)
        assert (daemon.gauge("clusterman_leader"), daemon.get("/healthz")[0], lab.aws.door.writes()) == (0, 200, [])
    finally:
        server.send_signal(signal.SIGCONT)
    daemon.wait_for(lambda: lab.aws.desired() == 2, "the drain to be finished")
    lab.kube.create(kube.PODS, pod("later", "3"))
    daemon.wait_for(lambda: len(lab.running()) == 3, "growth")
    assert "Traceback" not in daemon.log()
