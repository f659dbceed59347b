"""Interruptions and Clusterman's queues, from moto's SQS to the real API server."""

from datetime import UTC, datetime, timedelta

from tests.support.lab import kube
from tests.support.lab.kubelets import node_name
from tests.support.lab.queues import Queue, answer_hooks, lifecycle_hook, spot_warning


def on(lab, instance):
    return [pod for pod in lab.kube.list(kube.PODS) if pod["spec"].get("nodeName") == node_name(instance)]


def test_the_daemon_replaces_a_warned_node_at_once_and_empties_it_despite_a_budget(lab):
    lab.add_group(2)
    warned, _ = lab.aws.instances()
    lab.kube.create(kube.DEPLOYMENTS, kube.deployment("web", 2, "2800m"))
    lab.kube.create(kube.BUDGETS, kube.budget("web", {"app": "web"}, maxUnavailable=0))
    queue = Queue(lab.aws, "interruptions")
    lab.configure(draining={"interruption_queue_url": queue.url}, autoscale_signal={"period_minutes": 60})
    lab.add_pods()
    daemon = lab.daemon()
    daemon.wait_for(lambda: daemon.records() and len(lab.running()) == 2, "the first cycle")

    late = spot_warning(warned) | {"time": (datetime.now(UTC) - timedelta(seconds=71)).isoformat()}
    queue.send("not JSON", spot_warning("i-0ther"), late, late)
    daemon.wait_for(lambda: "SetDesiredCapacity" in lab.aws.door.writes(), "the replacement")
    daemon.wait_for(lambda: not on(lab, warned) and len(lab.running()) == 2, "the pod's move")
    daemon.wait_for(lambda: len(queue) == 2, "only our messages to be deleted")
    assert daemon.gauge("clusterman_notices_total", kind="spot_warning", result="foreign") == 1
    daemon.wait_for(
        lambda: warned not in lab.aws.instances(), "the empty node's termination, long before the next period"
    )
    terminated = [call for action, call, _ in lab.aws.door.calls if action == "TerminateInstanceInAutoScalingGroup"]
    assert [(call["InstanceId"], call["ShouldDecrementDesiredCapacity"]) for call in terminated] == [(warned, "true")]
    assert daemon.terminate() == 0


def test_the_drainer_serves_hooks_and_clustermans_queues(lab):
    lab.add_group(3)
    hooked, drained, queued = instances = lab.aws.instances()
    lab.add_pods(*(kube.pod(f"pod-{n}", node=node_name(instance)) for n, instance in enumerate(instances)))
    queues = {name: Queue(lab.aws, name) for name in ("warning", "drain", "termination")}
    site = {"aws_region": "us-west-2", "kubeconfig_path": str(lab.kubeconfig("clusterman"))}
    site |= {f"{name}_queue_url": queue.url for name, queue in queues.items()}
    pool = lab.configure(service={"clusters": {"lab": site}})
    (lab.pool_file.parent / "broken.kubernetes").write_text("setpoint: [")
    completed = []
    answer_hooks(lab.aws.door, lambda call: completed.append((call["LifecycleActionResult"], on(lab, hooked))))
    lab.kubelets.shapes["workers"] = None  # the test does not need the replacements to join

    queues["warning"].send(lifecycle_hook(hooked))
    host = {"hostname": "gone.example", "group_id": "workers", "ip": "10.0.0.1", "scheduler": "kubernetes"}
    queues["drain"].send(host | {"instance_id": drained, "attempt": 1, "a new field": 1})
    queues["termination"].send(host | {"instance_id": queued}, host | {"instance_id": "i-ended"})
    try:
        drainer = lab.daemon("drainer", *pool[:4])
        drainer.wait_for(lambda: not any(map(len, queues.values())), "empty queues")
    finally:
        (lab.pool_file.parent / "broken.kubernetes").unlink()
    assert completed == [("CONTINUE", [])]
    assert set(instances) & set(lab.aws.instances()) == {hooked}
    assert lab.aws.desired() == 3
    assert "pool broken is left out" in drainer.log()
    assert drainer.get("/readyz")[0] == 200
    assert drainer.terminate() == 0
