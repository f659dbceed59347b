"""The commands that take `--all-pools`, or `--pool` more than once."""

import json

import pytest

from clusterman.core.selectors import Taint
from clusterman.errors import ObservationError
from tests.support.in_process import records, run
from tests.support.several import Estate


@pytest.fixture
def estate(tmp_path):
    estate = Estate(tmp_path)
    estate.add_pool("ci", nodes=1)
    estate.add_pool("web", nodes=2, pool_priority=1)
    with estate.connected():
        yield estate


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_status_has_a_row_for_each_pool_and_the_clusters_limits(estate):
    estate.configure_service(cluster_limits={"max_cpus": 100})
    output = estate("status", "--all-pools").stdout
    assert [line.split()[:3] for line in output.splitlines() if " ok " in line] == [
        ["ci", "ok", "1"],
        ["web", "ok", "2"],
    ]
    assert "max_cpus: 12 of 100" in output


def test_status_gives_each_pools_reason_for_a_pod_that_none_takes(estate):
    (pod,) = estate.add_pending(64)
    assert pod.key in estate("status", "--all-pools").stdout.partition("Pods that no pool takes")[2]
    (report,) = [each for status in records(estate("status", "--all-pools", "--json")) for each in status["pending"]]
    assert sorted(reason["pool"] for reason in report["pools"]) == ["ci", "web"]


def test_status_shows_a_pending_pod_in_one_pool_only(estate):
    estate.add_pending(3)
    pending = {status["pool"]: len(status["pending"]) for status in records(estate("status", "--all-pools", "--json"))}
    assert pending == {"ci": 0, "web": 1}


def test_status_shows_the_other_pools_and_fails_if_one_cannot_be_read(estate, monkeypatch):
    def refuse():
        raise ObservationError("there is no group ci-group")

    monkeypatch.setattr(estate.worlds["ci"].cloud, "groups", refuse)
    result = estate("status", "--all-pools", "--json")
    assert [status["pool"] for status in lines(result)] == ["web"]
    assert "ci is left out: there is no group ci-group" in result.stderr
    assert result.exit_code == 1


def test_disable_and_enable_reach_the_named_pools(estate):
    estate.add_pool("gpu")

    def paused():
        return [status["pool"] for status in records(estate("status", "--all-pools", "--json")) if status["disabled"]]

    assert estate("disable", "--all-pools").exit_code == 0
    assert paused() == ["ci", "gpu", "web"]
    assert estate("enable", "--pool", "ci", "--pool", "web").exit_code == 0
    assert paused() == ["gpu"]


def test_disable_pauses_the_other_pools_and_names_the_one_that_it_could_not(estate):
    estate.file("ci").write_text("[")
    result = estate("disable", "--all-pools")
    assert "prod/web is paused" in result.stdout
    assert "ci is NOT paused" in result.stderr
    assert result.exit_code == 1


@pytest.mark.parametrize("which", [["--all-pools"], ["--pool", "ci"]])
@pytest.mark.parametrize(
    ("keys", "broken"),
    [({}, "["), ({"storage": {"path": "own/db"}}, "{storage: {path: own/db}, scaling_limits: {max_capacity: many}}")],
)
def test_disable_pauses_a_pool_whose_file_broke_while_it_ran(estate, which, keys, broken):
    estate.configure("ci", **keys)
    estate("autoscale", "--pool", "ci", "--once")
    estate.file("ci").write_text(broken)
    result = estate("disable", *which)
    assert result.exit_code == 0
    assert "file is broken" in result.stderr
    estate.configure("ci", **keys)
    assert records(estate("status", "--pool", "ci", "--json"))[0]["disabled"]


def test_disable_fails_if_a_broken_file_hides_the_pools_own_store(estate):
    estate.configure("ci", storage={"path": "own/db"})
    estate("autoscale", "--pool", "ci", "--once")
    estate.file("ci").write_text("[")
    assert "may have no effect" in estate("disable", "--pool", "ci").error


def test_a_misspelt_pool_pauses_none(estate):
    assert "has no pool cj" in estate("disable", "--pool", "web", "--pool", "cj").error
    assert not records(estate("status", "--pool", "web", "--json"))[0]["disabled"]


def test_if_no_file_loads_the_exit_status_is_that_of_a_bad_config(estate):
    for name in estate.worlds:
        estate.file(name).write_text("[")
    assert [estate(command, "--all-pools").exit_code for command in ("status", "why", "history", "doctor")] == [2] * 4


def test_history_merges_the_pools_by_time_and_keeps_the_latest(estate):
    for name in ("web", "ci", "web", "ci"):
        estate("autoscale", "--pool", name, "--once", "--dry-run")
    assert [each["pool"] for each in records(estate("history", "--all-pools", "-n", "3", "--json"))] == [
        "ci",
        "web",
        "ci",
    ]
    assert [line.split()[1] for line in estate("history", "--all-pools", "-n", "2").stdout.splitlines()] == [
        "web",
        "ci",
    ]


def test_why_answers_from_the_pool_that_has_the_node_or_the_pod(estate):
    (pod,) = estate.add_pending(3)
    node = next(iter(estate.worlds["ci"].cluster.nodes))
    assert [each["pool"] for each in records(estate("why", f"node/{node}", "--all-pools", "--json"))] == ["ci"]
    assert [each["pool"] for each in records(estate("why", f"pod/{pod.key}", "--all-pools", "--json"))] == ["web"]
    assert "there is no node nowhere" in estate("why", "node/nowhere", "--all-pools").error


def test_why_with_nothing_recorded_counts_a_pod_in_one_pool(estate):
    estate.add_pending(3)
    assert [len(record["pending"]) for record in records(estate("why", "--all-pools", "--json"))] == [0, 1]


def test_a_snapshot_of_all_pools_replays_each_and_holds_the_nodes_once(estate, tmp_path):
    estate.add_pending(3)
    path = tmp_path / "saved.json"
    assert estate("snapshot", "--all-pools", "-o", path).exit_code == 0
    replayed = records(run("plan", "--from", path, "--json"))
    assert [(r["pool"], r["joined_capacity"], len(r["pending"])) for r in replayed] == [("ci", 1, 0), ("web", 2, 1)]
    assert not json.loads(path.read_text())["other_pools"][0]["inputs"]["snapshot"]["cluster"]["nodes"]
    assert [r["pool"] for r in records(run("plan", "--from", path, "--pool", "web", "--json"))] == ["web"]


@pytest.fixture
def shared_pods(estate, monkeypatch):
    monkeypatch.setattr("clusterman.operations.doctor._rbac", lambda *_: iter(()))

    def findings(*flags):
        return [each for each in lines(estate("doctor", *flags, "--json")) if each["check"] == "shared pods"]

    return findings


def test_doctor_points_to_all_pools_only_if_separate_daemons_could_take_the_same_pods(shared_pods):
    (alone,) = shared_pods("--pool", "web")
    assert (alone["level"], "ci can take the same pods" in alone["message"]) == ("warn", True)
    assert "--all-pools" in alone["cure"]
    assert [(each["pool"], each["level"]) for each in shared_pods("--all-pools")] == [("ci", "ok"), ("web", "ok")]


def test_a_tainted_pool_and_one_that_claims_only_its_own_pods_share_none(estate, shared_pods):
    estate.configure("ci", claim_unlabelled_pods=False)
    estate.add_pool("gpu", nodes=1, taints=(Taint("nvidia.com/gpu", "", "NoSchedule"),))
    assert [each["level"] for each in shared_pods("--pool", "web")] == ["ok"]


def test_a_pool_whose_file_is_elsewhere_is_known_by_its_nodes(estate, shared_pods):
    estate.file("ci").unlink()
    assert "ci can take the same pods" in shared_pods("--pool", "web")[0]["message"]


def test_doctor_examines_the_other_pools_beside_a_broken_file(estate, shared_pods):
    estate.file("ci").write_text("[")
    output = estate("doctor", "--all-pools").stdout
    assert "fail  config" in output.partition("prod/ci")[2].partition("prod/web")[0]
    assert "ok    passed: store" in output.partition("prod/web")[2]


def test_a_pool_that_runs_alone_says_that_it_ignores_the_clusters_limits(estate, shared_pods, caplog):
    estate.configure_service(cluster_limits={"max_cpus": 100})
    assert "cluster_limits" in shared_pods("--pool", "web")[0]["message"]
    estate("autoscale", "--pool", "web", "--once", "--dry-run")
    assert "a pool that runs alone ignores it" in caplog.text
