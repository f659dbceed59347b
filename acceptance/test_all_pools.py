"""One process for several pools: what it shares, who may write, and its page."""

import json

import yaml
from playwright.sync_api import sync_playwright

from tests.support.browser import new_page
from tests.support.lab import kube

POOLS = ("ci", "spot", "web")


def configure(lab, root):
    """Returns the arguments that name the cluster. `lost` has no group, and the file of `broken` is not YAML."""
    service = {
        "autoscale_signal": {"period_minutes": 3 / 60, "parameters": {"pending_pods_multiplier": 0}},
        "storage": {"backend": "kubernetes"},
        "cluster_limits": {"max_cpus": 400},
    }
    lab.configure(service=service)
    (root / "lab").mkdir()
    for name in (*POOLS, "lost"):
        pool = {"resource_groups": [{"asg": {"name": name}}], "pool_priority": int(name == "spot")}
        (root / f"lab/{name}.kubernetes").write_text(yaml.safe_dump(pool))
    (root / "lab/broken.kubernetes").write_text("[")
    for name in POOLS:
        lab.add_group(0, name, tags={}, shape={"labels": {kube.POOL_LABEL: name}})
    return ["--env-config-path", str(lab.service_file), "--cluster", "lab", "--cluster-config-directory", str(root)]


def led_by(daemon):
    return {name for name in POOLS if daemon.gauge("clusterman_leader", pool=f"{name}.kubernetes")}


def test_one_replica_runs_every_pool_on_one_set_of_watches(lab, tmp_path):
    cluster, earlier = configure(lab, tmp_path), len(lab.audited())
    replicas = [lab.daemon("autoscale", *cluster, "--all-pools", "--leader-elect") for _ in range(2)]
    leader = replicas[0].wait_for(lambda: next((r for r in replicas if led_by(r) == set(POOLS)), None), "a leader")
    (standby,) = set(replicas) - {leader}
    standby.wait_for(lambda: standby.get("/readyz")[0] == 200, "the standby to be ready")
    lab.add_pods(kube.pod("fits", "2", labels={}), kube.pod("huge", "64", labels={}))
    leader.wait_for(lambda: lab.running() and "default/huge" in leader.get("/")[1], "a node, and the pod's reasons")
    assert {name: lab.aws.desired(name) for name in POOLS} == {"ci": 0, "spot": 1, "web": 0}
    assert standby.records() == []
    lists = [path for verb, path in lab.audited()[earlier:] if verb == "list" and path.startswith("/api/v1/pods?")]
    assert len(lists) == len(replicas)

    with sync_playwright() as playwright:
        page = new_page(playwright)
        for width in (1280, 375):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(f"http://{leader.address}/")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert "there is no Auto Scaling group lost" in page.inner_text("main")
        page.get_by_role("link", name="spot").click()
        assert page.inner_text("h1") == "lab/spot"

    status = lab.command("status", *cluster, "--all-pools", "--json")
    reports = [report for line in status.stdout.splitlines() for report in json.loads(line)["pending"]]
    assert [{reason["pool"] for reason in report["pools"]} for report in reports] == [{*POOLS, "lost", "broken"}]
    assert status.returncode == 1

    own = lab.daemon("autoscale", *cluster, "--pool", "web", "--leader-elect")
    own.wait_for(lambda: own.get("/readyz")[0] == 200, "the daemon of one pool to be ready")
    assert own.records() == []
    own.terminate()
    assert leader.terminate() == 0
    standby.wait_for(lambda: led_by(standby) == set(POOLS), "the takeover", 15)
    standby.wait_for(lambda: {record["pool"] for record in standby.records()} >= set(POOLS), "a cycle of each pool")
    assert lab.aws.door.writes() == ["SetDesiredCapacity"]
    assert "Traceback" not in leader.log() + standby.log()
