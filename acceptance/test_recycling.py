"""Replacing a pool's nodes, on the real API server."""

import json
import threading
import time
from pathlib import Path

import pytest
import yaml

from clusterman.core.wording import moment
from tests.support.lab import kube
from tests.support.lab.eks import OTHER_LINUX, new_version
from tests.support.lab.processes import wait_for

DEFINITION = Path(__file__).parents[1] / "deploy/helm/clusterman/crds/nodemigration.yaml"
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
MIGRATIONS = "/apis/clusterman.yelp.com/v1/nodemigrations"
STATUS = "clusterman.yelp.com/migration_status"


@pytest.fixture
def migrations(lab):
    lab.kube.call("POST", DEFINITIONS, yaml.safe_load(DEFINITION.read_text()), ignore=(409,))
    wait_for(lambda: lab.kube.call("GET", MIGRATIONS, ignore=(404,)), "the definition")
    yield lambda: [found["metadata"]["labels"][STATUS] for found in lab.kube.list(MIGRATIONS)]
    lab.kube.delete(MIGRATIONS)


class Lows(threading.Thread):
    """The least that the pool ever had of nodes that take pods, and of running pods."""

    def __init__(self, lab):
        super().__init__(daemon=True)
        self._lab, self.done, self.nodes, self.pods = lab, threading.Event(), [], []
        self.start()

    def run(self):
        while not self.done.wait(0.25):
            self.nodes.append(sum(not node["spec"].get("taints") for node in self._lab.kube.list(kube.NODES)))
            self.pods.append(len(self._lab.running()))


def test_twenty_nodes_are_recycled_under_a_budget_and_across_a_restart(lab, migrations):
    old = set(lab.add_group(20, shape={"kernel": "5.15.0-1051-aws"}))
    lab.kube.create(kube.DEPLOYMENTS, kube.deployment("web", 20, "2800m"))  # 56 cpus at 0.7 need all 20 nodes
    lab.kube.create(kube.BUDGETS, kube.budget("web", {"app": "web"}, maxUnavailable=3))
    wait_for(lambda: len(lab.running()) == 20, "the pods")
    lab.kubelets.shapes["workers"]["kernel"] = "6.8.0-1021-aws"
    lab.kubelets.join_seconds = 1
    pool = lab.configure(
        node_migration={"trigger": {"event": True}, "strategy": {"rate": "35%"}},
        autoscale_signal={"period_minutes": 1 / 60, "parameters": {"pending_pods_multiplier": 1}},
        draining={"redraining_delay_seconds": 1},
    )
    asked = lab.command("migrate", *pool, "kernel", "ge", "6.1")
    assert ("20 of 20 nodes fail kernel ge 6.1" in asked.stdout, migrations()) == (True, ["pending"])

    lows, daemon = Lows(lab), lab.daemon()
    daemon.wait_for(lab.tainted, "the first drain")
    daemon.process.kill()
    daemon = lab.daemon()
    (shown,) = json.loads(lab.command("status", *pool, "--show-migrations", "--json").stdout)["migrations"]
    assert shown["condition"] == {"trait": "ConditionTrait.KERNEL", "operator": "ConditionOperator.GE", "target": "6.1"}
    assert shown["status"] == "inprogress"
    daemon.wait_for(lambda: migrations() == ["completed"], "the migration's end", 240)
    lows.done.set()
    lows.join()

    lab.kubelets.sync()
    assert old & {node["metadata"]["name"] for node in lab.kube.list(kube.NODES)} == set()
    assert (min(lows.nodes), lab.aws.desired()) == (20, 20)
    assert 17 <= min(lows.pods) < 20
    assert max(int(call[1]["DesiredCapacity"]) for call in lab.aws.door.calls if call[0] == "SetDesiredCapacity") <= 28


def test_a_migration_is_stopped_and_a_wrong_one_is_refused(lab, migrations):
    lab.add_group(2, shape={"kernel": "5.15.0"})
    lab.add_pods(kube.pod("a", "2800m"), kube.pod("b", "2800m"))
    pool = lab.configure(node_migration={"trigger": {"event": True}})
    refused = lab.command("migrate", *pool, "kernel", "ge", "6", "--label-selector", "team=none")
    assert (refused.returncode, "no node" in refused.stderr, migrations()) == (2, True, [])
    lab.command("migrate", *pool, "kernel", "ge", "6")
    assert lab.once("--dry-run")["migrations"][0]["left"] == 2
    assert (migrations(), lab.aws.door.writes()) == (["pending"], [])
    assert "stopped lab-default-" in lab.command("migrate-stop", *pool).stdout
    assert (lab.once()["migrations"], migrations(), lab.aws.door.writes()) == ([], ["stop"], [])


def test_a_dead_node_is_replaced_and_its_stateful_sets_pod_runs_again(lab):
    """The lab has no node controller, so the test does its part: it sets the condition, taints, and deletes the pod."""
    lab.add_group(3)
    lab.kube.create(kube.STATEFUL_SETS, kube.deployment("db", 3, "2800m"))
    wait_for(lambda: len(lab.running()) == 3, "the pods")
    dead = lab.kube.get(f"{kube.PODS}/db-1")["spec"]["nodeName"]
    lab.kubelets.silent.add(dead)
    condition = {"type": "Ready", "status": "Unknown", "lastTransitionTime": moment(time.time() - 3 * 3600)}
    lab.kube.patch(f"{kube.NODES}/{dead}/status", {"status": {"conditions": [condition]}})
    taint = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
    lab.kube.patch(f"{kube.NODES}/{dead}", {"spec": {"taints": [taint]}})
    # A cycle can come before the new db-1 exists, or before it is bound. That must not resize the pool.
    pool = lab.configure(
        scaling_limits={"max_tasks_to_kill": 0},
        autoscaling={"scale_down_delay_seconds": 600},
        autoscale_signal={"period_minutes": 1 / 60, "parameters": {"pending_pods_multiplier": 1}},
    )
    assert "pod default/db-1 is not deleted" in lab.command("why", *pool, f"node/{dead}").stdout

    lab.kube.call("DELETE", f"{kube.PODS}/db-1", {"gracePeriodSeconds": 1})
    daemon = lab.daemon()

    def moved():
        return [pod["spec"]["nodeName"] != dead for pod in lab.running()] == [True] * 3

    daemon.wait_for(moved, "db-1 on a new node")
    assert {each["reason"]["code"] for record in daemon.records() for each in record["removals"][:1]} >= {"dead_node"}
    assert lab.aws.desired() == 3


def test_a_pool_is_rolled_to_a_new_template_under_a_budget(lab):
    old = set(lab.add_group(4))
    lab.kube.create(kube.DEPLOYMENTS, kube.deployment("web", 4, "2800m"))
    lab.kube.create(kube.BUDGETS, kube.budget("web", {"app": "web"}, maxUnavailable=1))
    wait_for(lambda: len(lab.running()) == 4, "the pods")
    new_version(lab.aws, "workers", ImageId=OTHER_LINUX)
    assert "Drifted: 4 nodes" in lab.command("status", *lab.configure()).stdout

    lab.configure(
        drift={"enabled": True},
        disruption={"max_nodes": "50%", "windows": [{"days": "Mon-Sun"}], "time_zone": "Asia/Tokyo"},
        autoscale_signal={"period_minutes": 1 / 60, "parameters": {"pending_pods_multiplier": 1}},
        draining={"redraining_delay_seconds": 1},
    )
    lows, daemon = Lows(lab), lab.daemon()
    daemon.wait_for(lambda: not old & {node["metadata"]["name"] for node in lab.kube.list(kube.NODES)}, "the roll", 180)
    lows.done.set()
    lows.join()
    assert (min(lows.nodes), min(lows.pods)) == (4, 3)
    assert max(record["disruption"].get("replacing", 0) for record in daemon.records()) == 2
    assert "ReplacingDrifted" in {event["reason"] for event in lab.kube.list(kube.EVENTS)}
