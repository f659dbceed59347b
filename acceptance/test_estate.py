"""A mixed estate under one daemon, through a rush and a lull."""

import os

import pytest
import yaml

from acceptance.scenes import GPU, volume_and_claim
from tests.support.lab import kube
from tests.support.lab.aws import REGION
from tests.support.lab.processes import wait_for

TEMPLATE = "k8s.io/cluster-autoscaler/node-template"
ARCH = "kubernetes.io/arch"
VOLUMES, CLAIMS = "/api/v1/persistentvolumes", "/api/v1/namespaces/default/persistentvolumeclaims"
ZONES = {f"data-{letter}": f"{REGION}{letter}" for letter in "abc"}
POOLS = {
    "data": {"resource_groups": [{"asg": {"name": group}} for group in ZONES]},
    "gpu": {},
    "arm": {},
    "spot": {"pool_priority": 10, "scaling_limits": {"max_capacity": 2}},
    "on-demand": {"pool_priority": 5},
}


def add_groups(lab):
    def add(name, pool, instance_type, labels=None, tags=None, zone=f"{REGION}a", **shape):
        shape["labels"] = {kube.POOL_LABEL: pool, ARCH: "amd64", **(labels or {})}
        lab.add_group(0, name, shape=shape, instance_type=instance_type, tags=tags or {}, AvailabilityZones=[zone])

    for group, zone in ZONES.items():
        add(group, "data", "m5.large", zone=zone, cpu="2")
    taint = {"key": GPU, "value": "present", "effect": "NoSchedule"}
    add(
        "gpu",
        "gpu",
        "g4dn.xlarge",
        tags={f"{TEMPLATE}/taint/{GPU}": "present:NoSchedule"},
        taints=[taint],
        **{GPU: "1"},
    )
    add("arm", "arm", "m6g.large", labels={ARCH: "arm64"}, cpu="2")
    add("spot", "spot", "m5.xlarge")
    add("on-demand", "on-demand", "m5.xlarge")


def configure(lab, root, **more):
    service = {
        "autoscale_signal": {"period_minutes": 3 / 60, "parameters": {"pending_pods_multiplier": 1}},
        "autoscaling": {"setpoint": 1, "scale_down_delay_seconds": 0},
        "cluster_limits": {"max_gpus": 1},
        **more,
    }
    lab.configure(service=service)
    (root / "lab").mkdir()
    for name, keys in POOLS.items():
        pool = {"resource_groups": [{"asg": {"name": name}}], **keys}
        pool["scaling_limits"] = {"max_weight_to_remove": 10, "max_tasks_to_kill": 10, **keys.get("scaling_limits", {})}
        (root / f"lab/{name}.kubernetes").write_text(yaml.safe_dump(pool))
    return ["--env-config-path", str(lab.service_file), "--cluster", "lab", "--cluster-config-directory", str(root)]


def deploy(lab, name, replicas, cpu, gpus=0, **spec):
    """Its pods name no pool."""
    deployment = kube.deployment(name, replicas, cpu, **spec)
    template = deployment["spec"]["template"]
    del template["metadata"]["labels"][kube.POOL_LABEL]
    if gpus:
        template["spec"]["containers"][0]["resources"]["limits"] = {GPU: str(gpus)}
    lab.kube.create(kube.DEPLOYMENTS, deployment)


def scale(lab, **replicas):
    for name, number in replicas.items():
        lab.kube.patch(f"{kube.DEPLOYMENTS}/{name}", {"spec": {"replicas": number}})


@pytest.fixture
def volumes(lab):
    """The spec of a pod with a volume, for each zone but the first."""
    made = [volume_and_claim("default", zone) for zone in list(ZONES.values())[1:]]
    for volume, claim in made:
        lab.kube.create(VOLUMES, volume)
        lab.kube.create(CLAIMS, claim)
    yield [[{"name": "data", "persistentVolumeClaim": {"claimName": c["metadata"]["name"]}}] for _, c in made]
    for pair in made:
        for folder, each in zip((VOLUMES, CLAIMS), pair, strict=True):
            path = f"{folder}/{each['metadata']['name']}"
            lab.kube.patch(path, {"metadata": {"finalizers": None}})
            lab.kube.delete(path)


def test_no_node_is_bought_twice_through_a_rush_and_a_lull(lab, volumes, tmp_path):
    def sizes():
        groups = lab.aws.autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"]
        return {group["AutoScalingGroupName"]: group["DesiredCapacity"] for group in groups if group["DesiredCapacity"]}

    def said_of(app):
        events = lab.kube.list(kube.EVENTS)
        ours = (e for e in events if e["reason"] == "NotTriggerScaleUp" and e["involvedObject"]["name"].startswith(app))
        return " ".join(event["message"] for event in ours)

    add_groups(lab)
    lab.kubelets.join_seconds = 4  # so that every pool has a cycle while the nodes boot
    daemon = lab.daemon("autoscale", *configure(lab, tmp_path), "--all-pools")
    daemon.wait_for(lambda: {record["pool"] for record in daemon.records()} == set(POOLS), "a cycle of each pool")

    deploy(lab, "web", 5, "3")
    deploy(lab, "builder", 1, "1500m", nodeSelector={ARCH: "arm64"})
    deploy(lab, "train", 2, "1", gpus=1, tolerations=[{"key": GPU, "operator": "Exists"}])
    deploy(lab, "huge", 1, "64")
    for number, volume in enumerate(volumes):
        deploy(lab, f"db-{number}", 1, "1500m", volumes=volume)
    daemon.wait_for(lambda: len(lab.running()) == 9, "every pod that the limits allow", 90)
    assert sizes() == {"spot": 2, "on-demand": 3, "arm": 1, "gpu": 1, "data-b": 1, "data-c": 1}
    daemon.wait_for(lambda: said_of("huge") and said_of("train"), "the Events of the pods that no pool takes")
    assert [pool for pool in POOLS if pool not in said_of("huge")] == []
    assert "cluster_limits.max_gpus is 1" in said_of("train")

    scale(lab, web=1, builder=0, train=0)
    daemon.wait_for(lambda: sum(sizes().values()) == 3, "the idle nodes to go", 90)
    assert len(lab.running()) == 3
    raised = [group for record in daemon.records() for group in record["groups"]]
    assert sum(max(group["desired"] - group["current_desired"], 0) for group in raised) == 9
    assert "Traceback" not in daemon.log()


@pytest.mark.skipif("SLOW_ESTATE" not in os.environ, reason="it waits for steady demand; set SLOW_ESTATE=1")
def test_a_quiet_pool_hands_its_pod_to_another_and_goes_to_zero(lab, tmp_path):
    for name in ("spot", "on-demand"):
        lab.add_group(1, name, tags={}, shape={"labels": {kube.POOL_LABEL: name}})
        deploy(lab, name, 1, "1")
        wait_for(lambda: len(lab.running()) == len(lab.kube.list(kube.NODES)), "its pod")
    assert len({pod["spec"]["nodeName"] for pod in lab.running()}) == 2
    keys = {"consolidation": {"enabled": True, "after_seconds": 1}, "on_demand_prices": {"m5.xlarge": 0.192}}
    arguments = configure(lab, tmp_path, **keys)
    daemon = lab.daemon("autoscale", *arguments, "--pool", "spot", "--pool", "on-demand")
    daemon.wait_for(lambda: lab.aws.desired("on-demand") == 0 and len(lab.running()) == 2, "the handover", 150)
    assert lab.aws.desired("spot") == 1
    assert "SetDesiredCapacity" not in lab.aws.door.writes()
