"""What the real Helm makes of the chart's values. test_deploy.py installs it."""

import subprocess
from pathlib import Path

import pytest
import yaml

from clusterman.kubernetes.names import process_lease_name
from tests.support.chart_schema import CHART
from tests.support.lab.processes import TOOLS

POOL = {"resource_groups": [{"asg": {"name": "workers"}}]}
REQUIRED = {"image": {"repository": "scaler"}, "awsRegion": "us-west-2", "pools": {"web": POOL, "ci": POOL}}
DIGEST = "sha256:" + "ab" * 32


def template(**values):
    command = [TOOLS / "helm", "template", "scaler", CHART, "--values", "-"]
    return subprocess.run(command, input=yaml.safe_dump(REQUIRED | values), capture_output=True, text=True, check=False)


def rendered(**values):
    """The objects, by kind."""
    result = template(**values)
    assert result.returncode == 0, result.stderr
    objects = {}
    for each in filter(None, yaml.safe_load_all(result.stdout)):
        objects.setdefault(each["kind"], []).append(each)
    return objects


def pod_of(objects):
    return objects["Deployment"][0]["spec"]["template"]


def names(objects):
    return sorted(each["metadata"]["name"] for each in objects)


def test_by_default_each_pool_has_a_deployment_and_nothing_optional_is_made():
    objects = rendered()
    assert names(objects["Deployment"]) == ["clusterman-default-ci", "clusterman-default-web"]
    assert not objects.keys() & {"Service", "ServiceMonitor", "PrometheusRule", "PodDisruptionBudget"}


def test_all_pools_has_one_deployment_and_the_lease_that_its_replicas_compete_for():
    objects = rendered(allPools=True, cluster="US.prod")
    assert names(objects["Deployment"]) == ["scaler"]
    assert process_lease_name("US.prod", None) in names(objects["Lease"])


def test_the_service_monitor_finds_the_pods_through_a_service():
    objects = rendered(serviceMonitor={"enabled": True, "labels": {"release": "prometheus"}})
    (service,), (monitor,) = objects["Service"], objects["ServiceMonitor"]
    (port,) = service["spec"]["ports"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == port["name"]
    assert service["spec"]["selector"].items() <= pod_of(objects)["metadata"]["labels"].items()
    assert port["targetPort"] == pod_of(objects)["spec"]["containers"][0]["ports"][0]["name"]
    assert pod_of(objects)["metadata"]["annotations"] == {}, "the pods would be scraped twice"


def test_the_alert_rules_are_those_that_prometheus_is_tested_with():
    (rule,) = rendered(prometheusRule={"enabled": True})["PrometheusRule"]
    assert rule["spec"] == yaml.safe_load((Path(__file__).parents[1] / "deploy/prometheus/alerts.yaml").read_text())


def test_each_disruption_budget_covers_one_deployment():
    objects = rendered(podDisruptionBudget={"enabled": True})
    budgets, deployments = ([o["spec"]["selector"] for o in objects[k]] for k in ("PodDisruptionBudget", "Deployment"))
    assert budgets == deployments


def test_an_existing_service_account_is_bound_and_not_created():
    objects = rendered(serviceAccount={"create": False, "name": "ours"})
    assert "ServiceAccount" not in objects
    assert pod_of(objects)["spec"]["serviceAccountName"] == "ours"
    assert {o["subjects"][0]["name"] for o in objects["RoleBinding"] + objects["ClusterRoleBinding"]} == {"ours"}


def test_labels_go_on_every_object_and_change_no_selector():
    objects = rendered(labels={"team": 12345678, "app.kubernetes.io/name": "other"}, podLabels={"team": "pods"})
    assert {each["metadata"]["labels"]["team"] for kind in objects.values() for each in kind} == {"12345678"}
    assert pod_of(objects)["metadata"]["labels"]["team"] == "pods"
    selector = objects["Deployment"][0]["spec"]["selector"]
    assert selector == rendered()["Deployment"][0]["spec"]["selector"]
    assert selector["matchLabels"].items() <= pod_of(objects)["metadata"]["labels"].items()


def test_the_pod_takes_what_the_values_add():
    volume, mount = {"name": "signals", "emptyDir": {}}, {"name": "signals", "mountPath": "/signals"}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}}
    spec = pod_of(
        rendered(
            image={"repository": "scaler", "tag": "1", "digest": DIGEST},
            imagePullSecrets=[{"name": "registry"}],
            affinity=affinity,
            extraArgs=["--set", "alerts.note=a: b #c"],
            extraVolumes=[volume],
            extraVolumeMounts=[mount],
        )
    )["spec"]
    (container,) = spec["containers"]
    assert container["image"] == f"scaler@{DIGEST}"
    assert spec["imagePullSecrets"] == [{"name": "registry"}]
    assert spec["affinity"] == affinity
    assert container["args"][-2:] == ["--set", "alerts.note=a: b #c"]
    assert (spec["volumes"][-1], container["volumeMounts"][-1]) == (volume, mount)


def test_with_persistence_each_deployment_has_one_pod_and_its_own_claim():
    objects = rendered(persistence={"enabled": True})
    specs = [each["spec"] for each in objects["Deployment"]]
    volumes = [v for spec in specs for v in spec["template"]["spec"]["volumes"] if v["name"] == "history"]
    assert [spec["replicas"] for spec in specs] == [1, 1]
    assert [v["persistentVolumeClaim"]["claimName"] for v in volumes] == names(objects["PersistentVolumeClaim"])


def test_values_that_the_daemon_accepts_pass_the_schema():
    pool = {**POOL, "x-shared": 1, "autoscaling": {"setpoint": "0.8"}, "draining": {"mode": "EVICT"}, "alerts": None}
    limits = {"scaling_limits": {"max_tasks_to_kill": "inf"}}
    assert template(pools={"web": pool, "bare": None}, service=limits, **{"global": {}}).returncode == 0


def test_values_that_were_saved_before_the_newer_sections_existed_still_work():
    missing = dict.fromkeys(("persistence", "serviceMonitor", "prometheusRule", "podDisruptionBudget", "labels"))
    assert rendered(**missing, serviceAccount={"create": None, "name": None}) == rendered()


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"pools": {"web": {**POOL, "scaling_limit": {}}}}, "scaling_limit"),
        ({"pools": {"web": {**POOL, "scaling_limits": {"max_capcity": 5}}}}, "max_capcity"),
        ({"pools": {"web": {"resource_groups": [{"asg": {"nmae": "workers"}}]}}}, "nmae"),
        ({"pools": {"web": {**POOL, "autoscaling": {"setpoint": 70}}}}, "setpoint"),
        ({"service": {"clusters": {"default": {"name_space": "a"}}}}, "name_space"),
        ({"dryrun": True}, "dryRun and dryrun"),
        ({"allPools": "false"}, "allPools"),
        ({"serviceMonitor": {"enable": True}}, "enable"),
        ({"image": {"repository": "scaler", "digest": "1.0"}}, "digest"),
        ({"serviceAccount": {"create": False}}, "serviceAccount.name"),
        ({"persistence": {"enabled": True, "existingClaim": "one"}}, "cannot share"),
    ],
)
def test_a_mistake_fails_and_is_named(values, words):
    result = template(**values)
    assert result.returncode != 0
    assert words in result.stderr


ON = {"consolidation": {"enabled": True}}


@pytest.mark.parametrize(
    ("values", "patches"),
    [
        ({}, False),
        ({"pools": {"ci": None, "web": POOL | ON}}, True),
        ({"pools": {"ci": POOL | ON, "web": POOL}, "allPools": True}, True),
        ({"pools": {"web": POOL | ON}, "dryRun": True}, False),
        ({"pools": {"web": POOL | {"consolidation": {"enabled": "Yes", "pod_deletion_cost": "false"}}}}, False),
        ({"pools": {"web": POOL | {"consolidation": None}}, "service": ON}, True),
        ({"pools": {"web": POOL | {"consolidation": {"enabled": False}}}, "service": ON}, False),
        ({"pools": {"web": POOL | ON}, "service": {"consolidation": {"pod_deletion_cost": False}}}, False),
    ],
)
def test_pods_may_be_patched_exactly_when_a_pool_sets_deletion_costs(values, patches):
    (role,) = rendered(**values)["ClusterRole"]
    assert any("pods" in rule["resources"] and "patch" in rule["verbs"] for rule in role["rules"]) is patches
