"""The installed command, on a Spot Fleet."""

from tests.support.lab import aws, kube
from tests.support.lab.kubelets import node_name


def test_a_spot_fleet_grows_and_then_loses_only_its_idle_nodes(lab):
    fleet = lab.aws.add_spot_fleet(1)
    lab.kubelets.shapes[fleet] = {"labels": {kube.POOL_LABEL: "default"}}
    lab.kubelets.sync()
    lab.add_pods(*(kube.pod(f"p{n}", "2500m") for n in range(3)))
    lab.configure(resource_groups=[{"sfr": {"tag": aws.TAG}}], autoscale_signal={"period_minutes": 1 / 60})
    daemon = lab.daemon()
    daemon.wait_for(lambda: len(lab.running()) == 3 and lab.aws.desired(fleet) >= 3, "3 pods")

    for name in ("p0", "p1"):
        lab.kube.delete(f"{kube.PODS}/{name}")
    daemon.wait_for(lambda: lab.aws.desired(fleet) == len(lab.aws.instances(fleet)) == 1, "one node")
    assert [pod["spec"]["nodeName"] for pod in lab.running()] == list(map(node_name, lab.aws.instances(fleet)))
    changes = [call for action, call, _ in lab.aws.door.calls if action == "ModifySpotFleetRequest"]
    assert {change["ExcessCapacityTerminationPolicy"] for change in changes} == {"noTermination"}
    assert daemon.terminate() == 0
    assert all(record["ok"] for record in daemon.records())
