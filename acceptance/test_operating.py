"""The operator's commands. The first scene follows docs/getting-started.md."""

import gzip
import json
import os
import subprocess

import pytest
import urllib3
import yaml
from playwright.sync_api import sync_playwright

from clusterman.kubernetes.documents import EXPORT, EXPORT_DEVICES
from tests.support.browser import new_page
from tests.support.lab import kube
from tests.support.lab.kube import pod
from tests.support.lab.kubelets import node_name
from tests.support.lab.lab import CLUSTERMAN
from tests.support.lab.processes import TOOLS

OWNED = {"kubernetes.io/cluster/prod": "owned"}


def caller(lab, env=None):
    """Gives what a command printed: its results if it is to succeed, and otherwise everything."""

    def call(*arguments, status=0):
        result = lab.command(*arguments, env=env)
        assert (result.returncode, "Traceback" in result.stderr) == (status, False), result.stderr + result.stdout
        call.stderr = result.stderr
        return result.stdout + (result.stderr if status else "")

    return call


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def writes(lab, since):
    asked = [(verb, path) for verb, path in lab.audited()[since:] if "selfsubjectaccessreviews" not in path]
    return lab.aws.door.writes() + [request for request in asked if request[0] not in ("get", "list", "watch")]


def test_a_newcomer_goes_from_saved_files_to_a_live_daemon(lab, tmp_path):
    busy, other, _ = lab.add_group(3, tags=OWNED, MinSize=1, MaxSize=20, shape={"labels": {}})
    lab.aws.add_group("unrelated", 1, tags={})
    lab.add_pods(pod("web", "3", node=busy), pod("cluster-autoscaler-0", "2", node=other), pod("huge", "16"))
    lab.aws.add_group("not-discovered", tags=OWNED)
    autoscaler = kube.deployment("autoscaler", 0)
    flags = ["--nodes=1:20:workers", "--scale-down-delay-after-add=0s"]
    autoscaler["spec"]["template"]["spec"]["containers"][0]["command"] = ["./cluster-autoscaler", *flags]
    lab.kube.create(kube.DEPLOYMENTS, autoscaler)
    kubeconfig, config = lab.kubeconfig("clusterman"), tmp_path / "my-config"
    env = {"KUBECONFIG": str(kubeconfig), "CMAN_ENV_CONFIG_PATH": f"{config}/clusterman.yaml", "CMAN_CLUSTER": "prod"}
    call, start = caller(lab, env), len(lab.audited())

    kubectl = [TOOLS / "kubectl", f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}/cache"]
    files = {tmp_path / "cluster.json": EXPORT, tmp_path / "devices.json": EXPORT_DEVICES}
    for file, command in files.items():
        file.write_bytes(subprocess.run([*kubectl, *command.split()[1:]], capture_output=True, check=True).stdout)
    (from_files,) = lines(call("plan", "--from", *files, "--json"))
    assert (from_files["current_target"], from_files["applied_target"]) == (3, 2)

    init = ("init", config, "--endpoint-url", lab.aws.door.url)
    assert "the contexts are lab" in call(*init, "--context", "staging", status=2)
    assert not config.exists()
    assert "doctor --cluster prod --pool default" in call(*init)
    written = yaml.safe_load((config / "prod/default.kubernetes").read_text())
    assert written["resource_groups"] == [{"asg": {"name": "workers"}}]
    assert (written["scaling_limits"]["min_capacity"], written["scaling_limits"]["max_capacity"]) == (1, 20)
    concerns = {finding["check"] for finding in lines(call("doctor", "--json")) if finding["level"] != "ok"}
    assert concerns == {"IAM tag", "scale-in protection", "other autoscalers"}

    dry_run = lab.daemon("autoscale", "--dry-run", env=env)
    dry_run.wait_for(dry_run.records, "a dry run")
    assert [removal["node"] for removal in dry_run.records()[0]["removals"]] == [from_files["removals"][0]["node"]]
    assert "(dry run)  target 3 to 2" in call("history", "--changes")
    assert "it needs 16 cpu, with only 4 cpu free" in call("why", "pod/default/huge")
    assert (dry_run.terminate(), writes(lab, start)) == (0, [])

    live = lab.daemon("autoscale", env=env)
    live.wait_for(lambda: lab.aws.desired() == 2, "the idle node to go")
    assert "would fit on no other node" in call("why", f"node/{busy}")
    assert "target 2, running 2" in call("status")
    assert call.stderr == ""


def test_an_operator_takes_control_from_a_daemon_and_reads_its_page(lab, tmp_path):
    group, hostile = "<img src=x>", '<script>alert("paused")</script>'
    (first,) = lab.add_group(1, name=group)
    lab.add_pods(pod("resident", "2800m", node=first))
    named, call = lab.configure(autoscale_signal={"period_minutes": 1 / 60}), caller(lab)
    daemon = lab.daemon()
    daemon.wait_for(daemon.records, "the first cycle")

    call("offset", "2", *named)
    daemon.wait_for(lambda: len(lab.kube.list(kube.NODES)) == 3, "the offset")
    call("disable", *named, "--until", "2099-01-01 09:00+09:00", "--reason", hostile)
    (record,) = lines(call("manage", *named, "--target-capacity", "2", "--yes", "--json"))
    assert (lab.aws.desired(group), record["removals"][0]["node"] != first) == (2, True)
    assert "the first cycle after the pause" in call.stderr
    daemon.wait_for(lambda: daemon.records()[-1]["current_target"] == 2, "a paused cycle")

    with sync_playwright() as playwright:
        page, requests, errors = new_page(playwright), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(f"http://{daemon.address}/")
        page.screenshot(path=tmp_path / "page.png", full_page=True)
        assert page.locator("td").first.inner_text() == group
        assert f"until 2099-01-01T00:00:00Z: {hostile}" in page.locator(".note").first.inner_text()
        assert page.locator("img, script, link, form, a").count() == 0
        assert all(
            page.locator(f"path.{name}").bounding_box()["width"] > 800 for name in ("demand", "target", "capacity")
        )
        assert all(words in page.inner_text("body") for words in ("target 1 to 3", "an operator asks for 2"))
        assert (requests, errors) == ([f"http://{daemon.address}/"], [])
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        assert urllib3.request(method, f"http://{daemon.address}/", retries=False).status == 501

    call("enable", *named)
    daemon.wait_for(lambda: lab.aws.desired(group) == 3, "the daemon to take over again")
    idle = next(instance for instance in lab.aws.instances(group) if node_name(instance) != first)
    call("manage", *named, "--mark-stale", "--only", idle, "--yes")
    daemon.wait_for(lambda: idle not in lab.aws.instances(group) and lab.aws.desired(group) == 3, "its replacement")


def test_a_snapshot_holds_no_secret_and_replays_without_credentials(lab, tmp_path):
    first, _ = lab.add_group(2)
    manifest = pod("db", "1", node=first, annotations={"example.com/dsn": "hunter2-annotation"})
    manifest["spec"]["containers"][0] |= {
        "env": [{"name": "PASSWORD", "value": "hunter2-env"}],
        "args": ["hunter2-arg"],
    }
    lab.add_pods(manifest)
    parameters = {"url": f"{lab.aws.url}/missing?token=hunter2-url", "headers": {"X-Token": "hunter2-header"}}
    signal, alerts = {"type": "http", "parameters": parameters}, {"webhook_url": f"{lab.aws.url}/hunter2-hook"}
    named, path = lab.configure(autoscale_signal=signal, alerts=alerts), tmp_path / "incident.json.gz"
    caller(lab, {"AWS_SECRET_ACCESS_KEY": "hunter2-key"})("snapshot", *named, "-o", path)
    saved = gzip.decompress(path.read_bytes()).decode()
    assert [word in saved for word in ('"db"', "signal_failed", "hunter2", lab.tokens["clusterman"])] == [1, 1, 0, 0]

    live, calls = lab.once("--dry-run", status=1), len(lab.aws.door.calls)
    (replayed,) = lines(caller(lab)("plan", "--from", path, "--json"))
    assert replayed | {"time": live["time"], "timestamp": live["timestamp"]} == live
    assert len(lab.aws.door.calls) == calls


def test_doctor_gives_a_hint_for_each_problem(lab):
    lab.add_group(2, AvailabilityZones=["us-west-2a", "us-west-2b"], joins=False)
    named = lab.configure(autoscale_signal={"name": "Absent", "timeout_seconds": 0.2})
    (twin := lab.pool_file.with_stem("twin")).write_text("resource_groups: [{asg: {name: workers}}]")

    def concerns():
        result = lab.command("doctor", *named, "--json")
        findings = lines(result.stdout)
        assert result.returncode == 1
        assert all(finding["cure"] for finding in findings if finding["level"] in ("warn", "fail"))
        concerns.output = result.stdout
        worst_last = sorted(findings, key=lambda finding: finding["level"] == "fail")
        return {finding["check"]: finding["level"] for finding in worst_last if finding["level"] != "ok"}

    try:
        warnings = dict.fromkeys(("IAM tag", "nodes", "scale-in protection", "AZRebalance"), "warn")
        assert concerns() == {"signals": "fail", "claims": "fail", "shared pods": "warn", **warnings}
    finally:
        twin.unlink()
    lab.aws.autoscaling.suspend_processes(AutoScalingGroupName="workers", ScalingProcesses=["AZRebalance"])
    lab.aws.autoscaling.set_instance_protection(
        AutoScalingGroupName="workers", InstanceIds=lab.aws.instances(), ProtectedFromScaleIn=True
    )
    lab.configure(lab.kubeconfig("nobody"))
    skipped = dict.fromkeys(("signals", "nodes", "other autoscalers", "shared pods"), "skip")
    assert concerns() == {"cluster": "fail", "rbac": "fail", "IAM tag": "warn", **skipped}
    assert "list csinodes" in concerns.output


def test_a_wrong_name_time_or_file_gets_the_choices_and_changes_nothing(lab, tmp_path):
    lab.add_group(2)
    named, call, start = lab.configure(), caller(lab), len(lab.audited())
    for arguments, words in (
        (("manage", *named[:2], "--cluster", "lba", "--target-capacity", "9", "--yes"), "the clusters are lab"),
        (("disable", *named[:4], "--pool", "defualt"), "did you mean default?"),
        (("disable", *named, "--pool", "other"), "has no pool other"),
        (("disable", *named, "--cluster", "other"), "--cluster takes one value"),
        (("disable", *named, "--until", "teatime"), "write one like 30m"),
        (("plan", "--from", lab.pool_file), "save `kubectl get nodes,pods"),
        (
            ("init", lab.directory, "--kubeconfig", lab.kubeconfig("clusterman"), "--endpoint-url", lab.aws.door.url),
            "--force",
        ),
    ):
        assert words in call(*arguments, status=2)
    assert (writes(lab, start), lab.once("--dry-run")["paused"]) == ([], False)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["list-clusters"], "lab"), (["list-pools", "--cluster=lab"], "default  kubernetes"), (["schema"], '"setpoint"')],
)
def test_looking_things_up(servers, arguments, words):
    assert words in caller(servers)(*servers.configure()[:2], *arguments)


def test_node_info_honours_affinity(servers):
    command = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), CLUSTERMAN, "node-info", "--json"]
    info = json.loads(subprocess.run(command, env=servers.env, capture_output=True, check=True).stdout)
    assert (info["cpu_count"], info["errors"]) == (1, [])
    assert 0 < info["memory_bytes"] <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
