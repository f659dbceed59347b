import json

import pytest

from tests.support.in_process import records, run
from tests.support.lab import kube

TYPE, GROUP, ARCH = "node.kubernetes.io/instance-type", "eks.amazonaws.com/nodegroup", "kubernetes.io/arch"
SPOT = {"eks.amazonaws.com/capacityType": "SPOT"}
PRICES = "type,dollars_an_hour\nr5.2xlarge,0.5\n"
WITH_COMPUTE = PRICES + "c5.2xlarge,0.3\n"


def node(name, kind="r5.2xlarge", group="workers", labels=None, **fields):
    labels = {TYPE: kind, GROUP: group, ARCH: "amd64", **(labels or {})}
    return {"kind": "Node", **kube.node(name, f"i-{name}", labels=labels, **{"cpu": "8", "memory": "60Gi", **fields})}


def pod(name, cpu, on, app=None, controller="ReplicaSet", **fields):
    labels = {"app": app or name, "pod-template-hash": "abc"}
    manifest = kube.pod(name, cpu, node=on, labels=labels, memory="1Gi", controller=controller, **fields)
    manifest["metadata"] |= {"namespace": "shop", "uid": name}
    for owner in manifest["metadata"]["ownerReferences"]:
        owner["name"] = f"{app or name}-abc"
    return {"kind": "Pod", **manifest, "status": {"phase": "Running"}}


def budget(name, app, allowed):
    manifest = kube.budget(name, {"app": app})
    manifest["metadata"]["namespace"] = "shop"
    return {"kind": "PodDisruptionBudget", **manifest, "status": {"disruptionsAllowed": allowed}}


def half_empty(**fields):
    return [node("a"), node("b"), pod("one", "3", "a", "web", **fields), pod("two", "3", "b", "web", **fields)]


@pytest.fixture
def command(tmp_path):
    def command(items, *arguments, prices=PRICES, name="savings"):
        (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": items}))
        (tmp_path / "prices.csv").write_text(prices or "")
        priced = ("--prices", tmp_path / "prices.csv") if prices else ()
        return run(name, "--from", tmp_path / "cluster.json", *priced, *arguments)

    return command


@pytest.fixture
def savings(command):
    return lambda items, *arguments, **keywords: records(command(items, "--json", *arguments, **keywords))[0]


def costs(found):
    return found["hourly_cost"], found["achievable_hourly_cost"]


def test_the_steps_are_packing_and_then_other_types(savings):
    found = savings(half_empty(), prices=WITH_COMPUTE)
    assert costs(found) == (1.0, 0.3)
    assert [(step["hourly_saving"], step["added"]) for step in found["steps"]] == [(0.5, {}), (0.2, {"c5.2xlarge": 1})]
    assert found["monthly_cost"] == 730


def test_pods_are_placed_whole(savings):
    items = [item for name in "abc" for item in (node(name), pod(name, "5", name))]
    assert costs(savings(items)) == (1.5, 1.5)


def test_the_built_in_estimates_need_no_file(savings):
    found = savings(half_empty(), prices=None)
    assert found["hourly_cost"] == pytest.approx(2 * 0.504)
    assert found["achievable_hourly_cost"] <= 0.306  # a c6a.2xlarge
    assert found["estimated_prices"]


@pytest.mark.parametrize(("setpoint", "cost"), [("0.8", 0.5), ("0.7", 1.0), ("0.3", 1.5)])
def test_a_setpoint_keeps_headroom_even_if_that_costs_more(savings, setpoint, cost):
    assert costs(savings(half_empty(), "--setpoint", setpoint)) == (1.0, cost)


def test_a_node_stays_if_its_evictions_would_save_too_little(savings):
    assert costs(savings(half_empty(), "--min-saving-per-eviction", "0.5")) == (1.0, 1.0)


def test_an_unpriced_node_is_named_and_takes_no_pods(savings, command):
    items = [node("a"), node("b", "x9.huge"), pod("one", "3", "a"), pod("two", "3", "b")]
    found = savings(items)
    assert costs(found) == (0.5, 0.5)
    assert found["unpriced"] == [{"node": "b", "type": "x9.huge"}]
    assert "x9.huge: b" in command(items).stdout


@pytest.mark.parametrize("labels", [SPOT, {ARCH: "arm64"}, {"kubernetes.io/os": "windows"}], ids=str)
def test_no_pod_changes_market_architecture_or_system(savings, labels):
    found = savings([node("a"), node("b", labels=labels), pod("one", "3", "a"), pod("two", "3", "b")])
    assert found["achievable_nodes"] == 2


@pytest.mark.parametrize("group", ["workers", "others"])
def test_a_type_whose_only_node_has_failed_is_not_taken_for_a_large_one(savings, group):
    failed = node("c", "q1.tiny", group, cpu="1")
    failed["status"]["conditions"][0]["status"] = "False"
    found = savings([*half_empty(), failed], prices=PRICES + "q1.tiny,0.1\n")
    assert costs(found) == (1.1, 0.6)
    assert [each["nodes"] for each in found["blockers"]] == [["c"]]


def test_a_spot_node_costs_less_by_the_discount(savings):
    assert costs(savings([node("a", labels=SPOT), pod("one", "3", "a")], "--spot-discount", "0.6")) == (0.2, 0.2)


def test_spot_and_arm64_are_shown_apart(savings):
    found = savings(half_empty(), "--spot-discount", "0.6", prices=PRICES + "r6g.2xlarge,0.4\n")
    assert found["achievable_hourly_cost"] == 0.5
    assert {each["option"]: each["hourly_saving"] for each in found["options"]} == {"spot": 0.3, "arm64": 0.1}


def test_pods_that_forbid_spot_and_arm64_get_no_such_option(savings):
    items = half_empty(controller="StatefulSet", nodeSelector={ARCH: "amd64"})
    assert savings(items, prices=PRICES + "r6g.2xlarge,0.4\n")["options"] == []


def test_new_nodes_get_the_labels_that_pods_select(savings):
    items = [node("a", group="red"), node("b", group="blue")]
    items += [pod(name, "3", name, nodeSelector={GROUP: group}) for name, group in (("a", "red"), ("b", "blue"))]
    assert costs(savings(items, prices=WITH_COMPUTE)) == (1.0, 0.6)


@pytest.mark.parametrize(
    ("items", "kind", "name", "cause"),
    [
        ([*half_empty(), budget("strict", "web", 0)], "Budget", "shop/strict", "allows no eviction"),
        ([*half_empty(), budget("x", "web", 1), budget("y", "web", 1)], "Deployment", "shop/web", "is under both"),
        (half_empty(annotations={"karpenter.sh/do-not-disrupt": "true"}), "Deployment", "shop/web", "is annotated"),
        (half_empty(controller=None), "Each bare pod in", "shop", "has no controller"),
        (half_empty(tolerations=[{"operator": "Exists"}]), "Deployment", "shop/web", "tolerates"),
    ],
)
def test_a_blocker_is_totalled_by_its_workload(savings, items, kind, name, cause):
    found = savings(items)
    (blocker,) = found["blockers"]
    assert costs(found) == (1.0, 1.0)
    assert (blocker["kind"], blocker["name"], blocker["nodes"], blocker["hourly_cost"]) == (kind, name, ["a", "b"], 1)
    assert blocker["cause"].startswith(cause)


def test_a_selector_of_the_instance_type_is_a_blocker(savings):
    found = savings(half_empty(nodeSelector={TYPE: "r5.2xlarge"}), prices=WITH_COMPUTE)
    assert costs(found) == (1.0, 0.5)
    assert [each["cause"] for each in found["blockers"]] == ["selects its instance types"]


def test_the_text_gives_the_money_the_assumption_and_the_next_command(command):
    result = command([*half_empty(), node("c"), pod("three", "7", "c"), budget("strict", "three", 0)])
    assert result.stdout.startswith("Today: 3 nodes, $1,095 a month. Achievable: 2 nodes, $730. Save $365 (33%).")
    assert "pins 1 node, $365 a month" in result.stdout
    assert "no headroom" in result.stdout
    assert "clusterman init --savings pack" in result.stdout
    assert "pods of namespace shop only" in result.stderr


def test_the_report_draws_each_node_and_keeps_names_as_text(command, tmp_path):
    items = [node("a", labels={"clusterman.com/pool": "<img src=x>"}), pod("one", "3", "a"), node("b"), node("c")]
    assert command(items, "--report", tmp_path / "page.html").exit_code == 0
    page = (tmp_path / "page.html").read_text()
    assert page.count('style="width:') == 3 + 1
    assert "<img" not in page


@pytest.mark.parametrize(
    ("items", "arguments", "words"),
    [
        (half_empty()[:2], (), "they only look idle"),
        (half_empty()[2:], (), "hold no Node"),
        ([node("a", "x9.huge"), pod("one", "1", "a")], (), "that lists x9.huge"),
        (half_empty(), ("--setpoint", "80"), "from 0.1 to 1"),
        (half_empty(), ("--setpoint", "nan"), "from 0.1 to 1"),
        (half_empty(), ("--spot-discount", "1"), "below 1"),
        (half_empty(), ("--report", "missing/page.html"), "there is no folder missing"),
        (half_empty(), ("--context", "prod"), "leave them out with --from"),
        (half_empty(), ("--group-label", "nodegroup"), f"did you mean {GROUP}?"),
    ],
)
def test_bad_input_gets_a_clear_error(command, items, arguments, words):
    assert words in command(items, *arguments).error


def test_the_report_never_overwrites_an_input(command, tmp_path):
    assert "which is an input" in command(half_empty(), "--report", tmp_path / "prices.csv").error
    assert (tmp_path / "prices.csv").read_text() == PRICES


def test_with_no_cluster_it_says_how_to_use_files(tmp_path):
    assert "and pass --from" in run("savings", "--kubeconfig", tmp_path / "missing").error


def test_plan_shows_what_its_step_does_to_the_cost(command):
    text = command([*half_empty(), node("idle")], name="plan", prices=None).stdout
    assert text.partition("Estimated cost a month")[2].split()[:5] == ["now", "planned", "default", "$1,104", "$736"]


def test_plan_groups_nodes_by_a_label(command):
    items = [node("a", labels={"team": "red"}), node("b", labels={"team": "blue"}), *half_empty()[2:]]
    (record,) = records(command(items, "--json", "--group-label", "team", name="plan", prices=None))
    assert [group["id"] for group in record["groups"]] == ["blue", "red"]
