"""The installed command, doing its main job."""

import os

import pytest

from tests.support.lab import kube
from tests.support.signal_server import SignalServer

EVERY_TWO_SECONDS = {"period_minutes": 2 / 60}


def test_a_deployment_goes_from_2_to_60_and_back(lab):
    lab.add_group(1)
    lab.kubelets.join_seconds = 2
    lab.kube.create(kube.DEPLOYMENTS, kube.deployment("web", 2))
    lab.configure(autoscale_signal=EVERY_TWO_SECONDS)
    daemon = lab.daemon()
    daemon.wait_for(lambda: len(lab.running()) == 2, "2 pods")

    lab.kube.patch(f"{kube.DEPLOYMENTS}/web", {"spec": {"replicas": 60}})
    daemon.wait_for(lambda: len(lab.running()) == 60, "60 pods")
    # 60 cpus / 4 / 0.7 is 21.4, and the margin allows up to 23.
    daemon.wait_for(lambda: 22 <= lab.aws.desired() <= 23 and len(lab.running()) == 60, "the setpoint", 90)

    lab.kube.patch(f"{kube.DEPLOYMENTS}/web", {"spec": {"replicas": 2}})
    daemon.wait_for(lambda: lab.aws.desired() == 1 and len(lab.running()) == 2, "one node", 90)
    assert daemon.terminate() == 0
    assert all(record["ok"] for record in daemon.records())
    assert "Traceback" not in daemon.log()


def test_an_instance_that_never_joins_is_reaped(lab):
    lab.add_group(2)
    lab.configure(autoscale_signal=EVERY_TWO_SECONDS, autoscaling={"orphan_instance_uptime_threshold_seconds": 8})
    lab.kube.create(kube.DEPLOYMENTS, kube.deployment("web", 2, "2500m"))
    lab.kubelets.failed_boots = 1
    daemon = lab.daemon()
    daemon.wait_for(lambda: len(lab.running()) == 2 and daemon.records(), "2 pods")
    lab.kube.patch(f"{kube.DEPLOYMENTS}/web", {"spec": {"replicas": 4}})
    (dud,) = daemon.wait_for(lambda: lab.kubelets.never_join, "a launch")
    daemon.wait_for(lambda: dud not in lab.aws.instances() and len(lab.running()) == 4, "the reaping")


@pytest.mark.parametrize("pods", [0, 20], ids=["shrinking", "growing"])
def test_a_dry_run_writes_to_neither_server(lab, pods):
    lab.add_group(3)
    lab.add_pods(*(kube.pod(f"p{n}") for n in range(pods)))
    lab.configure()
    earlier = len(lab.audited())
    result = lab.run("--once", "--dry-run")
    assert result.returncode == 0
    assert ("set desired capacity 3 to 10" if pods else "Remove 3 instances") in result.stdout
    assert (lab.aws.door.writes(), {verb for verb, _ in lab.audited()[earlier:]}) == ([], {"list"})

    lab.once()
    assert lab.aws.door.writes(), "the door would not have seen a write"
    assert pods or "patch" in {verb for verb, _ in lab.audited()[earlier:]}, "the audit log would not have seen a write"


@pytest.mark.parametrize(
    ("cpus", "expected"),
    [(None, [10, 10]), (51, [10, 10]), (61, [10, 10]), (70, [13, 12]), (1000, [50, 50]), (42, [8, 7]), (2, [5, 5])],
)
def test_the_sizing_table_through_a_socket_signal(lab, cpus, expected):
    for name in ("a", "b"):
        lab.add_group(10, name)
    lab.configure(
        scaling_limits={"min_capacity": 3, "max_capacity": 100, "max_weight_to_add": 200, "max_weight_to_remove": 10},
        autoscale_signal={"name": f"Table{os.getpid()}", "period_minutes": 1},
    )
    with SignalServer(f"@default-Table{os.getpid()}-default-socket") as server:
        server.ask(cpus=cpus)
        record = lab.once()
    assert [group["target"] for group in record["groups"]] == [lab.aws.desired("a"), lab.aws.desired("b")] == expected


def test_a_second_writer_on_the_host_is_refused(lab):
    lab.add_group(0)
    lab.configure()
    daemon = lab.daemon()
    daemon.wait_for(daemon.records, "a cycle")
    result = lab.run("--once")
    assert result.returncode == 1
    assert f"process {daemon.process.pid} is already scaling" in result.stderr
    assert lab.run("--once", "--dry-run").returncode == 0
