"""The installed command, on a pool that has no Auto Scaling group."""

from tests.support.lab import aws, kube

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
PRICES = {"c6a.xlarge": 0.153, "r6a.xlarge": 0.2268, "c6a.4xlarge": 0.612}
SIZES = {
    "c6a.xlarge": {"cpu": "3920m", "memory": "6700Mi"},
    "r6a.xlarge": {"cpu": "3920m", "memory": "30000Mi"},
    "c6a.4xlarge": {"cpu": "15890m", "memory": "28000Mi"},
}


def start(lab, **pool):
    lab.kubelets.sizes = SIZES
    lab.kubelets.shapes["ec2:default"] = {"labels": {kube.POOL_LABEL: "default", "kubernetes.io/arch": "amd64"}}
    lab.configure(
        resource_groups=[{"ec2": {**lab.aws.add_launch_template(), "instance_types": list(PRICES)}}],
        on_demand_prices=PRICES,
        autoscaling={"setpoint": 1.0, "target_capacity_margin": 0.0},
        autoscale_signal={"period_minutes": 1 / 60, "parameters": [{"pending_pods_multiplier": 1}]},
        scaling_limits={"min_capacity": 0},
        **pool,
    )
    return lab.daemon()


def types(lab):
    return sorted(each["InstanceType"] for each in aws.direct_instances(lab.aws.ec2))


def pods_with_a_deletion_cost(lab):
    pods = [each["metadata"] for each in lab.kube.get(kube.PODS)["items"]]
    return [each["name"] for each in pods if DELETION_COST in each.get("annotations", {})]


def test_a_pod_gets_the_cheapest_type_that_holds_it_although_the_reply_is_lost(lab):
    lab.aws.door.spoil["CreateFleet"] = lambda parameters: "lose the reply"
    lab.add_pods(kube.pod("cache", "2", memory="20Gi"))
    daemon = start(lab)
    daemon.wait_for(lab.running, "the pod")
    assert types(lab) == ["r6a.xlarge"]

    lab.kube.delete(f"{kube.PODS}/cache")
    daemon.wait_for(lambda: not types(lab), "an empty pool")
    assert lab.aws.door.actions().count("CreateFleet") == 1
    assert daemon.terminate() == 0
    assert "Traceback" not in daemon.log()


def test_the_large_node_that_a_job_left_is_replaced_by_a_small_one(lab):
    lab.add_pods(kube.pod("job", "12"))
    daemon = start(lab, consolidation={"enabled": True, "after_seconds": 0})
    daemon.wait_for(lab.running, "the job")
    lab.kube.create(kube.DEPLOYMENTS, kube.deployment("web", 3))
    daemon.wait_for(lambda: len(lab.running()) == 4, "the web pods")
    assert types(lab) == ["c6a.4xlarge"]
    daemon.wait_for(lambda: len(pods_with_a_deletion_cost(lab)) == 3, "the deletion costs")

    lab.kube.delete(f"{kube.PODS}/job")
    daemon.wait_for(lambda: types(lab) == ["c6a.xlarge"] and len(lab.running()) == 3, "the replacement", 90)
    assert lab.aws.door.writes() == ["CreateFleet", "CreateFleet", "TerminateInstances"]
    assert daemon.terminate() == 0
    assert all(record["ok"] for record in daemon.records())
