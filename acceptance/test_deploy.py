"""What is under deploy/, given to the programs that it is for."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
import urllib3
import yaml

from clusterman import PoolId
from clusterman.kubernetes.names import object_name
from tests.support.lab import aws, kube
from tests.support.lab.lab import CLUSTERMAN
from tests.support.lab.processes import TOOLS, free_port, wait_for

DEPLOY = Path(__file__).parents[1] / "deploy"
INSTALLED = "/opt/clusterman/bin/clusterman"


def helm(lab, *arguments):
    command = [TOOLS / "helm", "--kubeconfig", lab.kubeconfig("admin"), "--namespace", "scaling", *arguments]
    homes = {f"HELM_{kind}_HOME": str(lab.directory / "helm") for kind in ("CACHE", "CONFIG", "DATA")}
    result = subprocess.run(command, env=lab.env | homes, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def as_its_pod_would(lab, name, root):
    """Mounts the Deployment's config under `root`, and runs its arguments with its service account's token."""
    spec = lab.kube.get(f"/apis/apps/v1/namespaces/scaling/deployments/{name}")["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    mount_config(lab, spec, root)
    token = lab.kube.create(
        f"/api/v1/namespaces/scaling/serviceaccounts/{spec['serviceAccountName']}/token", {"spec": {}}
    )
    kubeconfig = lab.kubeconfig("chart", {"token": token["status"]["token"]})
    arguments = [under(root, word) for word in container["args"] if not word.startswith("--listen")]
    return lab.daemon(*arguments, env={"KUBECONFIG": str(kubeconfig)}), token["status"]["token"], container


def under(root, text):
    return text.replace("/etc/clusterman", f"{root}/etc/clusterman")


def mount_config(lab, spec, root):
    mounts = {mount["name"]: Path(under(root, mount["mountPath"])) for mount in spec["containers"][0]["volumeMounts"]}
    for volume in (volume for volume in spec["volumes"] if "configMap" in volume):
        files = lab.kube.get(f"/api/v1/namespaces/scaling/configmaps/{volume['configMap']['name']}")["data"]
        for item in volume["configMap"].get("items") or [{"key": key, "path": key} for key in files]:
            path = mounts[volume["name"]] / item["path"]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(under(root, files[item["key"]]))


def move_to_one_deployment(lab, install, own_daemon, root):
    """As in a real upgrade, the daemon of pool `default` still runs when the new one starts."""
    more = "allPools=true,persistence.enabled=true,podDisruptionBudget.enabled=true,labels.team=7"
    helm(lab, *install, "--set", more)
    (deployment,) = lab.kube.list("/apis/apps/v1/namespaces/scaling/deployments")
    assert (deployment["metadata"]["labels"]["team"], deployment["spec"]["replicas"]) == ("7", 1)
    daemon, *_ = as_its_pod_would(lab, "scaler", root)

    def leads(pool):
        return daemon.gauge("clusterman_leader", pool=f"{pool}.kubernetes")

    daemon.wait_for(lambda: leads("Odd_Name") and len(daemon.records()) > 1, "the pool that nobody had")
    assert {record["pool"] for record in daemon.records()} == {"Odd_Name"}
    assert "holds its Lease" in daemon.get("/")[1]
    own_daemon.terminate()
    daemon.wait_for(lambda: "default" in {record["pool"] for record in daemon.records()}, "the other pool", 10)

    helm(lab, *install, "--set", f"{more},pools.late.resource_groups[0].asg.name=late")
    (upgraded,) = lab.kube.list("/apis/apps/v1/namespaces/scaling/deployments")
    assert upgraded["spec"] == deployment["spec"], "a new pool restarts the others"
    mount_config(lab, upgraded["spec"]["template"]["spec"], root)
    daemon.wait_for(lambda: leads("late"), "the new pool")
    assert not re.search("403|forbidden", daemon.log())


def test_the_chart_installs_and_its_rights_suffice(lab, tmp_path):
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    lab.kube.create("/api/v1/namespaces", {"metadata": {"name": "scaling", "labels": restricted}})
    pool = {"resource_groups": [{"asg": {"tag": aws.TAG}}], "scaling_limits": {"max_tasks_to_kill": 10}}
    values = {
        "image": {"repository": "clusterman"},
        "cluster": "lab",
        "awsRegion": aws.REGION,
        "nodeSelector": {"role": "system"},
        "service": {"aws": {"endpoint_url": lab.aws.door.url}, "autoscale_signal": {"period_minutes": 2 / 60}},
        "pools": {"default": pool, "Odd_Name": {"resource_groups": [{"asg": {"name": "missing"}}]}},
    }
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    install = ("upgrade", "--install", "scaler", DEPLOY / "helm/clusterman", "--values", tmp_path / "values.yaml")
    helm(lab, *install)
    try:
        wait_for(
            lambda: len(lab.kube.list("/api/v1/namespaces/scaling/pods")) == 4, "pods that meet the restricted standard"
        )
        names = {
            item["metadata"]["name"] for item in lab.kube.list("/apis/coordination.k8s.io/v1/namespaces/scaling/leases")
        }
        assert names == {object_name(PoolId("lab", name)) for name in values["pools"]}

        lab.add_group(0)
        daemon, token, container = as_its_pod_would(lab, "clusterman-lab-default", tmp_path)
        lab.kube.create(kube.DEPLOYMENTS, kube.deployment("web", 4, "500m"))
        lab.kube.create(kube.PODS, kube.pod("big", "3500m"))
        daemon.wait_for(lambda: len(lab.running()) == 5, "growth")
        lab.kube.delete(f"{kube.PODS}/big")
        lab.add_pods(
            *(
                kube.pod(f"on-{n}", "10m", node=node["metadata"]["name"])
                for n, node in enumerate(lab.kube.list(kube.NODES))
            )
        )
        daemon.wait_for(lambda: lab.aws.desired() == 1, "drains")
        assert any(removal["pods"] for record in daemon.records() for removal in record["removals"])
        assert [
            daemon.get(container[probe]["httpGet"]["path"])[0] for probe in ("livenessProbe", "readinessProbe")
        ] == [200, 200]
        assert not re.search("403|forbidden", daemon.log())
        assert lab.kube.list(f"{kube.EVENTS}?fieldSelector=source=clusterman")

        restricted_client = kube.Kube(lab.url, lab.authority, token)
        for method, path in [
            ("GET", "/api/v1/secrets"),
            ("DELETE", f"{kube.PODS}/x"),
            ("PATCH", "/api/v1/namespaces/scaling/configmaps/scaler-config"),
        ]:
            with pytest.raises(kube.KubeError, match="403"):
                restricted_client.call(method, path, {})

        helm(lab, *install, "--set", "replicas=1")
        state = lab.kube.get("/api/v1/namespaces/scaling/configmaps/clusterman-lab-default")
        assert "memory" in state["binaryData"], "an upgrade lost the pool's state"
        move_to_one_deployment(lab, install, daemon, tmp_path / "all")
    finally:
        lab.stop_daemons()
        helm(lab, "uninstall", "scaler")
        for path in ("/apis/apps/v1/namespaces/scaling/replicasets", "/api/v1/namespaces/scaling/pods"):
            lab.kube.delete(path)


def test_prometheus_scrapes_it_loads_the_rules_and_answers_the_dashboard(lab, tmp_path):
    lab.add_group(0)
    lab.add_pods(kube.pod("a", "3"), kube.pod("b", "3"))
    lab.configure(autoscale_signal={"period_minutes": 1 / 60}, scaling_limits={"max_capacity": 1})
    daemon, port = lab.daemon(), free_port()
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(DEPLOY / "prometheus/alerts.yaml")],
        "scrape_configs": [{"job_name": "clusterman", "static_configs": [{"targets": [daemon.address]}]}],
    }
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
    flags = f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/data"
    lab.processes.start("prometheus", TOOLS / "prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}")

    def api(path, **query):
        lab.processes.check()
        try:
            response = urllib3.request(
                "GET", f"http://127.0.0.1:{port}/api/v1/{path}?{urlencode(query)}", retries=False
            )
        except urllib3.exceptions.HTTPError:
            return {}
        return response.json()["data"] if response.status == 200 else {}

    def raised():
        return {alert["labels"]["alertname"] for alert in api("alerts").get("alerts", ())}

    try:
        wait_for(lambda: raised() == {"ClustermanAtMaxCapacity"}, lambda: f"one alert, not {raised()}")
        (sample,) = api("query", query='clusterman_autoscaler_applied_capacity{pool="default.kubernetes"}')["result"]
        assert sample["value"][1] == "1"
        rules = api("rules")["groups"][0]["rules"]
        assert {rule["health"] for rule in rules} == {"ok"}
        for name in {name for rule in rules for name in re.findall(r"clusterman_\w+", rule["query"])}:
            assert api("query", query=name)["result"], f"a rule uses {name}, which is not exported"
        for panel in json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]:
            for target in panel["targets"]:
                query = target["expr"].replace("$cluster", "lab").replace("$pool", "default.kubernetes")
                wait_for(lambda query=query: api("query", query=query).get("result"), query, 15)
        daemon.terminate()
        wait_for(lambda: "ClustermanNoLeader" in raised(), "the alert for a dead daemon")
    finally:
        lab.processes.stop("prometheus")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("name", ["clusterman", "clusterman-all-pools"])
def test_systemd_accepts_the_unit(tmp_path, name):
    unit = tmp_path / f"{name}@prod-web.service"
    unit.write_text((DEPLOY / f"systemd/{name}@.service").read_text().replace(INSTALLED, str(CLUSTERMAN)))
    result = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True, check=False
    )
    assert (result.returncode, [line for line in result.stderr.splitlines() if "clusterman" in line]) == (0, [])


def test_the_units_command_names_the_pool(tmp_path):
    (tmp_path / "clusterman.yaml").write_text("clusters: {us-prod: {}}")
    script = re.search("^ExecStart=/bin/sh -c '(.*)'$", (DEPLOY / "systemd/clusterman@.service").read_text(), re.M)[1]
    script = script.replace("$$", "$").replace("%%", "%").replace(INSTALLED, str(CLUSTERMAN))
    command = ["/bin/sh", "-c", script.replace("/etc/clusterman", str(tmp_path))]
    result = subprocess.run(
        command, env={"CLUSTERMAN_POOL": "us-prod/my-web"}, capture_output=True, text=True, check=False
    )
    assert (result.returncode, "us-prod/my-web.kubernetes" in result.stderr) == (2, True)


def test_the_command_of_the_unit_for_all_pools_names_the_cluster(tmp_path):
    (tmp_path / "clusterman.yaml").write_text("clusters: {us-prod: {}}")
    line = re.search("^ExecStart=(.*)$", (DEPLOY / "systemd/clusterman-all-pools@.service").read_text(), re.M)[1]
    line = line.replace(INSTALLED, str(CLUSTERMAN)).replace("/etc/clusterman", str(tmp_path)).replace("%I", "us-prod")
    result = subprocess.run(line.removesuffix("$OPTIONS").split(), capture_output=True, text=True, check=False)
    assert (result.returncode, "us-prod holds no pool file" in result.stderr) == (2, True)


def test_the_iam_policy_allows_nothing_that_is_never_called():
    source = "".join(path.read_text() for path in (DEPLOY.parent / "clusterman/aws").rglob("*.py")).replace("_", "")
    for statement in json.loads((DEPLOY / "iam-policy.json").read_text())["Statement"]:
        # EC2 checks these itself: two for CreateFleet, and one to resolve an image that a parameter names.
        actions = set(statement["Action"]) - {"ec2:RunInstances", "iam:PassRole", "ssm:GetParameters"}
        assert [action for action in actions if action.partition(":")[2].lower() not in source] == []
