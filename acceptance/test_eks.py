"""An upgrade of a managed node group, and the steps of a drain, on the real API server."""

import pytest

from tests.support.lab import kube
from tests.support.lab.eks import OTHER_LINUX, describe_node_group, new_version
from tests.support.lab.kubelets import node_name
from tests.support.lab.processes import wait_for

EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"
SERVICES, ATTACHMENTS = "/api/v1/namespaces/default/services", "/apis/storage.k8s.io/v1/volumeattachments"
EVERY_SECOND = {"period_minutes": 1 / 60, "parameters": {"pending_pods_multiplier": 1}}
ANY_TAINT = [{"operator": "Exists"}]


def metadata(lab, node):
    return lab.kube.get(f"{kube.NODES}/{node}")["metadata"]


def pod_names(lab, node):
    return {pod["metadata"]["name"] for pod in lab.kube.list(kube.PODS) if pod["spec"].get("nodeName") == node}


def two_more_cycles(daemon):
    seen = len(daemon.records())
    daemon.wait_for(lambda: len(daemon.records()) >= seen + 2, "two more cycles")


def test_an_upgrade_played_as_aws_documents_it_is_left_alone(lab):
    old = lab.add_group(3, tags={"eks:cluster-name": "lab", "eks:nodegroup-name": "main"})
    instances = {node_name(i["InstanceId"]): i["InstanceId"] for i in lab.aws.group("workers")["Instances"]}
    described, autoscaling = describe_node_group(lab.aws, "main"), lab.aws.autoscaling
    lab.kube.create(kube.DEPLOYMENTS, kube.deployment("web", 3, "2800m"))
    wait_for(lambda: len(lab.running()) == 3, "the pods")
    lab.configure(resource_groups=[{"eks": {"cluster": "lab", "name": "main"}}], autoscale_signal=EVERY_SECOND)
    daemon = lab.daemon()
    two_more_cycles(daemon)

    # Setup, and scale up.
    described["status"] = "UPDATING"
    new_version(lab.aws, "workers", ImageId=OTHER_LINUX)
    lab.kubelets.join_seconds = 2
    autoscaling.update_auto_scaling_group(AutoScalingGroupName="workers", DesiredCapacity=5)
    daemon.wait_for(lambda: len(lab.kube.list(kube.NODES)) == 5, "the new nodes")
    lab.kubelets.join_seconds = 0
    for node in old:
        cordon = {"metadata": {"labels": {EXCLUDED: "true"}}, "spec": {"unschedulable": True}}
        lab.kube.patch(f"{kube.NODES}/{node}", cordon)
    two_more_cycles(daemon)

    # Upgrade, and scale down.
    for node in old:
        for pod in pod_names(lab, node):
            lab.kube.delete(f"{kube.PODS}/{pod}")
        wait_for(lambda node=node: not pod_names(lab, node) and len(lab.running()) == 3, "the moved pod")
        with lab.kubelets.lock:
            autoscaling.terminate_instance_in_auto_scaling_group(
                InstanceId=instances[node], ShouldDecrementDesiredCapacity=node != old[0]
            )
        two_more_cycles(daemon)
    described["status"] = "ACTIVE"
    two_more_cycles(daemon)

    assert lab.aws.door.writes() == []
    assert lab.tainted() == []
    assert len(lab.kube.list(kube.NODES)) == 3


@pytest.fixture
def load_balancer(lab):
    lab.kube.create(SERVICES, {"metadata": {"name": "web"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}})
    yield
    lab.kube.delete(f"{SERVICES}/web")
    lab.kube.delete(ATTACHMENTS)


def test_a_drain_takes_its_steps_in_order_and_across_a_restart(lab, load_balancer):
    stays, goes = lab.add_group(2)
    lab.add_pods(
        kube.pod("anchor", node=stays, controller=None),
        kube.pod("db", node=goes),
        kube.pod("logs", "100m", node=goes, controller="DaemonSet"),
        kube.pod("cni", "100m", node=goes, controller="DaemonSet", tolerations=ANY_TAINT),
    )
    attachment = {"attacher": "ebs.csi.aws.com", "nodeName": goes, "source": {"persistentVolumeName": "data"}}
    lab.kube.create(ATTACHMENTS, {"metadata": {"name": "data"}, "spec": attachment})
    lab.configure(autoscale_signal=EVERY_SECOND, draining={"deregistration_seconds": 600})
    daemon = lab.daemon()
    daemon.wait_for(lambda: EXCLUDED in metadata(lab, goes)["labels"], "the exclusion")
    two_more_cycles(daemon)
    daemon.process.kill()
    assert pod_names(lab, goes) == {"db", "logs", "cni"}

    began = "clusterman.com/drain-deregistering"
    earlier = {began: str(int(metadata(lab, goes)["annotations"][began]) - 600)}
    lab.kube.patch(f"{kube.NODES}/{goes}", {"metadata": {"annotations": earlier}})
    daemon = lab.daemon()
    daemon.wait_for(lambda: "clusterman.com/drain-detaching" in metadata(lab, goes)["annotations"], "an empty node")
    two_more_cycles(daemon)
    assert pod_names(lab, goes) == {"logs", "cni"}

    lab.kube.delete(ATTACHMENTS)
    daemon.wait_for(lambda: lab.aws.desired() == 1, "the termination")
    evicted = [path.split("/")[-2] for _, path in lab.audited() if path.endswith("/eviction")]
    assert evicted[-2:] == ["db", "logs"]


def test_a_cancelled_drain_removes_the_exclusion_only_if_it_is_ours(lab, load_balancer):
    stays, ours, theirs = lab.add_group(3)
    lab.add_pods(kube.pod("anchor", node=stays, controller=None))
    lab.kube.patch(f"{kube.NODES}/{theirs}", {"metadata": {"labels": {EXCLUDED: "true"}}})
    lab.configure(autoscale_signal=EVERY_SECOND)
    daemon = lab.daemon()
    daemon.wait_for(lambda: all(metadata(lab, node).get("annotations") for node in (ours, theirs)), "both waits")
    assert metadata(lab, ours)["labels"][EXCLUDED] == "clusterman"

    lab.add_pods(kube.pod("a", "3500m"), kube.pod("b", "3500m"))
    daemon.wait_for(lambda: lab.tainted() == [], "the cancellation")
    assert EXCLUDED not in metadata(lab, ours)["labels"]
    assert metadata(lab, theirs)["labels"][EXCLUDED] == "true"
    assert not metadata(lab, theirs).get("annotations")


def test_an_operator_that_tolerates_every_taint_is_evicted_once_and_its_node_goes(lab):
    stays, goes = lab.add_group(2)
    lab.add_pods(kube.pod("anchor", "2", node=stays, controller=None))
    lab.kube.create(kube.DEPLOYMENTS, kube.deployment("operator", 1, "50m", tolerations=ANY_TAINT))
    (first,) = wait_for(lambda: pod_names(lab, goes), "the operator")
    lab.configure()
    lab.once()
    assert lab.aws.desired() == 1
    assert [path.split("/")[-2] for _, path in lab.audited() if "/operator-" in path] == [first]
    wait_for(lambda: len(pod_names(lab, stays)) == 2, "the operator on the other node")
    assert first not in lab.kubelets.harm
    lab.kubelets.harm.clear()  # its replacement came back, and ended with the node
