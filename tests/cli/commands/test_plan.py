import json

import pytest
import yaml

from tests.support.builders import *
from tests.support.in_process import Site, records, run
from tests.support.lab import kube
from tests.support.public_data import public_file

GROUP = "eks.amazonaws.com/nodegroup"


def node(name, group="workers", **fields):
    return {"kind": "Node", **kube.node(name, f"i-{name}", **{"labels": {GROUP: group}, **fields})}


def pod(name, cpu, node="", **fields):
    manifest = kube.pod(name, cpu, node=node, labels={"app": name}, **fields)
    manifest["metadata"] |= {"namespace": "shop", "uid": name, "creationTimestamp": "2026-03-01T08:00:00Z"}
    waits = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    return {"kind": "Pod", **manifest, "status": {"phase": "Running"} if node else waits}


def listed(*items):
    return json.dumps({"kind": "List", "items": items})


FULL = [node("a"), node("b"), pod("one", "3", "a"), pod("two", "3", "b"), pod("three", "3")]


@pytest.fixture
def plan_from(tmp_path):
    def plan_from(content, *arguments):
        (tmp_path / "saved").write_bytes(content if isinstance(content, bytes) else content.encode())
        return run("plan", "--from", tmp_path / "saved", "--json", *arguments)

    return plan_from


def assumed(record):
    return " | ".join(reason["message"] for reason in record["reasons"] if reason["code"] == "assumption")


def targets_of(result):
    return {record["pool"]: {g["id"]: g["target"] for g in record["groups"]} for record in records(result)}


@pytest.mark.parametrize(
    "content",
    [
        listed(*FULL),
        listed(*FULL).encode("utf-16"),
        listed(*FULL).encode("utf-8-sig"),
        listed(*FULL, *FULL),
        yaml.safe_dump(json.loads(listed(*FULL))).replace("\n", "\r\n"),
        yaml.safe_dump_all(json.loads(json.dumps(FULL))),
    ],
    ids=["json", "PowerShell", "BOM", "twice", "yaml", "documents"],
)
def test_every_form_gives_one_decision(plan_from, content):
    (record,) = records(plan_from(content))
    # 6 cpus that run, and twice the 3 that wait, on 4-cpu nodes at 0.7.
    assert record["request"]["cpus"] == 12
    assert record["applied_target"] == 5
    assert record["time"] == "2026-03-01T08:00:00Z"


def test_settings_can_be_tried(plan_from, tmp_path):
    assert targets_of(plan_from(listed(*FULL), "--set", "autoscaling.setpoint=1")) == {"default": {"workers": 3}}
    (tmp_path / "pool.yaml").write_text("scaling_limits: {max_capacity: 4}\nautoscale_signal: {name: Outside}")
    (record,) = records(plan_from(listed(*FULL), "--pool-config", tmp_path / "pool.yaml"))
    assert record["applied_target"] == 4
    assert "Outside cannot be asked from files" in assumed(record)


def test_pools_and_groups_come_from_labels_and_taints(plan_from):
    content = listed(
        *FULL,
        node("c", "gpu", taints=[{"key": "gpu", "effect": "NoSchedule"}]),
        node("d", labels={GROUP: "runners", kube.POOL_LABEL: "ci"}, cpu="1"),
        node("e", labels={"node-role.kubernetes.io/control-plane": ""}, cpu="1"),
    )
    assert targets_of(plan_from(content)) == {"ci": {"runners": 0}, "default": {"workers": 5}, "gpu": {"gpu": 0}}
    assert targets_of(plan_from(content, "--pool", "workers")) == {"workers": {"workers": 5}}
    assert "did you mean gpu? (the pools and groups are ci, default, gpu," in plan_from(content, "--pool", "gpus").error


def test_what_the_files_lack_is_stated(plan_from):
    (record,) = records(plan_from(listed(*FULL, pod("lost", "1", "gone"), pod("x", "1") | {"kind": "Job"})))
    for words in ("outside namespace shop", "no disruption budgets", "1 pod on nodes that", "ignored: Job (1)"):
        assert words in assumed(record)
    (record,) = records(plan_from(listed(node("a"), node("b"))))
    assert record["removals"] == []
    assert "only look idle" in record["kept"][0]["reason"]["message"]


def test_a_saved_budget_keeps_a_node(plan_from):
    budget = {"kind": "PodDisruptionBudget", **kube.budget("all", {}), "status": {"disruptionsAllowed": 0}}
    budget["metadata"]["namespace"] = "shop"
    quiet = (node("a"), node("b"), pod("one", "1", "a"), pod("two", "1", "b"))
    assert [len(records(plan_from(listed(*quiet, *more)))[0]["removals"]) for more in ([], [budget])] == [1, 0]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "holds no Kubernetes objects"),
        ("NAME STATUS ROLES\na Ready <none>\n", "holds no Kubernetes objects"),
        (listed(), "hold an empty list, but no Node"),
        (listed(pod("one", "1"), {"kind": "Secret"}), "hold 1 Pod, 1 Secret, but no Node"),
        (listed(*FULL, pod("x", "1") | {"kind": "POD"}), "the kind 'POD'; write Pod"),
        (listed(*FULL, node("x") | {"kind": " Node."}), "write Node"),
        (listed(*FULL)[:-40], "truncated"),
        (listed(*FULL) * 2, "a file of its own"),
        (listed(node("a", cpu="many")), "many"),
        (b"\x1f\x8b\x08\x00\xff\xfe", "is not text"),
        ("kind: Secret\ndata: {token: hunter2\n", "line 3: not valid YAML"),
        ("a: &a [1]\nb: *a\n", "alias"),
        ("[" * 300, "nested deeper"),
        ('{"kind": "ClustermanSnapshot", "version": 9}', "upgrade"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(plan_from, content, words):
    result = plan_from(content)
    assert words in result.error
    assert "hunter2" not in result.error
    assert result.stdout == ""


def test_a_snapshot_replays_alone_or_under_another_config(tmp_path):
    site, path = Site(tmp_path, 4), tmp_path / "incident.json.gz"
    run_on(site.world, nodes(site.world), 1)
    assert "target 4 to 2" in site("snapshot", "-o", path).stdout
    replay = ("plan", "--from", path, "--json")
    (record,) = records(run(*replay))
    assert record | {"time": 0, "timestamp": 0} == records(site("why", "--json"))[0] | {"time": 0, "timestamp": 0}
    assert records(run(*replay, "--set", "autoscaling.setpoint=0.2"))[0]["applied_target"] == 5
    site.configure(scaling_limits={"min_capacity": 7})
    assert records(site(*replay))[0]["applied_target"] == 7
    assert "the pools are web" in run(*replay, "--pool", "ci").error
    assert "give no other file" in run(*replay, site.pool_file).error


def test_files_from_real_clusters():
    real = public_file("k8s")
    eks = run("plan", "--json", "--from", *sorted(real.glob("eks_*")))
    groups = dict.fromkeys(("default", "ng-401a7ef2", "private-node-group", "unmanaged-nodes"), 2)
    assert targets_of(eks) == {"default": groups}
    assert records(eks)[0]["usage"][0]["total"] == pytest.approx(19.42)
    (kurl,) = records(run("plan", "--json", "--from", *sorted(real.glob("kurl_*"))))
    assert kurl["current_target"] == 2
    assert kurl["request"]["cpus"] == 0.2
    assert [removal["node"] for removal in kurl["removals"]] == ["troubleshoot-demo-002"]
    assert "no pods outside namespace kube-system" in assumed(kurl)


def test_yaml_with_a_bare_equals_sign_is_read(plan_from):
    manifest = pod("four", "0.1", "a")
    manifest["spec"]["containers"][0]["args"] = ["BARE"]
    text = yaml.safe_dump(json.loads(listed(*FULL, manifest))).replace("BARE", "=")
    assert records(plan_from(text))[0]["request"]["cpus"] == pytest.approx(12.1)


def typed(name, **labels):
    return node(name, labels={GROUP: "workers", "node.kubernetes.io/instance-type": "m5.xlarge", **labels})


def test_prices_give_a_cost_and_make_the_cost_limit_work(plan_from):
    content, prices = listed(typed("a"), typed("b"), *FULL[2:]), ("--set", "on_demand_prices={m5.xlarge: 0.25}")
    (record,) = records(plan_from(content, *prices))
    assert record["hourly_cost"] == 0.5
    assert record["applied_target"] == 5
    assert records(plan_from(content, *prices, "--set", "scaling_limits.max_hourly_cost=0.8"))[0]["applied_target"] == 3


def test_a_spot_node_gets_no_on_demand_price(plan_from):
    content = listed(typed("a"), typed("b", **{"eks.amazonaws.com/capacityType": "SPOT"}), *FULL[2:])
    (record,) = records(plan_from(content, "--set", "on_demand_prices={m5.xlarge: 0.25}"))
    assert record["hourly_cost"] == 0.25
    assert record["unpriced_instances"] == 1


def test_only_set_replaces_the_prices_in_a_snapshot(tmp_path):
    site, path = Site(tmp_path, 2), tmp_path / "s.json"
    site("snapshot", "-o", path)
    saved = json.loads(path.read_text())
    for instance, price in zip(saved["snapshot"]["groups"][0]["instances"], (0.125, None), strict=True):
        instance["price"] = price
    path.write_text(json.dumps(saved), "utf-16")
    site.configure(on_demand_prices={"m5.xlarge": 1})
    replay = ("plan", "--from", path, "--json")
    assert records(site(*replay))[0]["hourly_cost"] == 1.125
    assert records(run(*replay, "--set", "on_demand_prices={m5.xlarge: 2}"))[0]["hourly_cost"] == 4


def test_the_clusters_own_safe_to_evict_annotation_is_used(tmp_path):
    site, marked = Site(tmp_path, 0), {"annotations": {"example.com/evictable": "false"}}
    (tmp_path / "saved").write_text(listed(*FULL[:2], pod("one", "1", "a", **marked), pod("two", "1", "b", **marked)))
    assert len(records(site("plan", "--from", tmp_path / "saved", "--json"))[0]["removals"]) == 1
    site.service_file.write_text("clusters: {prod: {pod_safe_to_evict_annotation: example.com/evictable}}")
    assert records(site("plan", "--from", tmp_path / "saved", "--json"))[0]["removals"] == []
