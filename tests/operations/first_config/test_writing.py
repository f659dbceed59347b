"""`init` against moto and a stand-in API server."""

import pytest
import yaml

from clusterman.cli.views.setup import print_first_config
from clusterman.config.loading import load_settings
from clusterman.errors import ConfigError, ObservationError
from clusterman.operations.first_config.writing import Site, Wishes, write_first_config
from tests.support.api_server import StandIn, listing
from tests.support.lab import kube
from tests.support.lab.aws import REGION
from tests.support.lab.eks import add_node_group

OWNED = {"kubernetes.io/cluster/prod": "owned"}
ENABLED = {"k8s.io/cluster-autoscaler/enabled": "true", "k8s.io/cluster-autoscaler/prod": "owned"}
DISCOVERY = f"--node-group-auto-discovery=asg:tag={','.join(ENABLED)}"
SPOT = "eks.amazonaws.com/capacityType"
GPU_TAINT = {"k8s.io/cluster-autoscaler/node-template/taint/nvidia.com/gpu": "true:NoSchedule"}


class Account:
    def __init__(self, moto, server, directory):
        self.moto, self.server, self.directory = moto, server, directory
        self.objects = {"nodes": [], "pods": [], "deployments": []}
        for kind, items in self.objects.items():
            server.routes[kind] = lambda request, items=items: listing(*items)

    def group(self, name, nodes=0, tags=ENABLED, cpu=None, placement=None, **shape):
        for instance in self.moto.add_group(name, nodes, tags=OWNED | tags, MaxSize=20, **placement or {}):
            self.objects["nodes"].append(kube.node(instance, instance, **shape))
            self.objects["pods"].append(kube.pod(f"agent-{instance}", "200m", node=instance, controller="DaemonSet"))
            self.objects["pods"] += [kube.pod(f"web-{instance}", cpu, node=instance)] if cpu else []

    def autoscaler(self, *flags, name="cluster-autoscaler", replicas=1):
        container = {"image": "example.com/cluster-autoscaler:v1.31.0", "command": ["./cluster-autoscaler", *flags]}
        spec = {"replicas": replicas, "template": {"spec": {"containers": [container]}}}
        self.objects["deployments"].append({"metadata": {"name": name, "namespace": "kube-system"}, "spec": spec})

    def priorities(self, text):
        self.server.routes["cluster-autoscaler-priority-expander"] = lambda _: (200, {"data": {"priorities": text}})

    def init(self, **wishes):
        site = Site(None, self.server.kubeconfig, None, None, self.moto.door.url)
        return write_first_config(self.directory, site, Wishes(force=True, **wishes))

    def settings(self, pool="default"):
        return load_settings(self.directory / "clusterman.yaml", "prod", pool)


@pytest.fixture
def account(moto, tmp_path):
    with StandIn(tmp_path) as server:
        yield Account(moto, server, tmp_path / "config")
    assert moto.door.writes() == []


def groups(config):
    return {name: pool.groups for name, pool in config.pools.items()}


def test_it_takes_what_cluster_autoscaler_discovers_and_carries_its_flags_over(account, capsys):
    account.group("spot", 1, cpu="2")
    account.group("on-demand", 1, cpu="3")
    account.group("static", 0, tags={})
    account.group("vault", 1, tags={})
    account.group("half-tagged", 0, tags={"k8s.io/cluster-autoscaler/enabled": "true"})
    account.group("gpu-a", tags=ENABLED | GPU_TAINT)
    account.group("gpu-b", tags=ENABLED | GPU_TAINT)
    account.moto.add_group("of-another-cluster", tags={"k8s.io/cluster-autoscaler/staging": "owned"})
    flags = "--expander=priority,least-waste --skip-nodes-with-local-storage=false --max-node-provision-time=45m"
    account.autoscaler(DISCOVERY, "--nodes=0:5:static", *flags.split())
    account.autoscaler("--nodes=0:5:vault", name="old", replicas=0)
    account.priorities("10:\n  - .*\n50:\n  - ^sp\n")
    config = account.init()
    assert groups(config) == {"default": ["on-demand", "spot", "static"], "gpu": ["gpu-a", "gpu-b"]}
    assert list(config.left) == ["half-tagged", "vault"]

    settings = account.settings()
    policy = settings.policy
    assert settings.warnings == ()
    assert {each.names[0]: each.priority for each in settings.aws.groups} == {"on-demand": 10, "spot": 50, "static": 10}
    assert policy.max_capacity == 20 + 20 + 5
    assert policy.setpoint == 0.66  # 5 cpus of 2 x (4 - 0.2), rounded up
    assert policy.boot_deadline == 45 * 60
    assert not policy.draining.skip_nodes_with_local_storage
    assert policy.draining.skip_nodes_with_system_pods

    print_first_config(config, account.directory)
    printed = " ".join(capsys.readouterr().out.split())
    assert "vault Cluster Autoscaler does not scale it" in printed
    assert "--expander=priority,least-waste the cheapest group" in printed
    assert "clusterman doctor --cluster prod --all-pools" in printed


def test_the_tags_decide_when_deployments_cannot_be_read(account):
    account.group("workers", 1)
    account.group("vault", 1, tags={})
    account.group("off", tags={"k8s.io/cluster-autoscaler/enabled": "false"})
    account.server.routes["deployments"] = lambda _: (403, {"message": "forbidden"})
    config = account.init()
    assert groups(config) == {"default": ["workers"]}
    assert "grant it in RBAC" in config.warnings[0]
    assert account.settings().policy.draining.skip_nodes_with_local_storage
    assert groups(account.init(all_groups=True)) == {"default": ["off", "vault", "workers"]}


def test_without_cluster_autoscaler_it_takes_every_worker_group_and_adds_no_protection(account):
    account.group("workers", 1, tags={}, cpu="100m")
    account.group("masters", 1, tags={}, labels={"node-role.kubernetes.io/control-plane": ""})
    account.group(
        "eks-batch-1a2b", 1, tags={"eks:nodegroup-name": "batch"}, taints=[{"key": "b", "effect": "NoSchedule"}]
    )
    assert groups(account.init()) == {"batch": ["eks-batch-1a2b"], "default": ["workers"]}
    assert not account.settings().policy.draining.skips_nodes
    assert account.settings().policy.setpoint == 0.5


def test_max_nodes_total_is_shared_and_an_unreadable_expander_is_reported(account):
    account.group("workers", 2)
    account.group("gpu", tags=ENABLED | GPU_TAINT)
    account.autoscaler(DISCOVERY, "--max-nodes-total=12", "--expander=priority")
    account.priorities("10: ['(']")
    config = account.init()
    limits = [yaml.safe_load(pool.text)["scaling_limits"]["max_capacity"] for pool in config.pools.values()]
    assert limits == [7, 5]
    assert "priorities in the ConfigMap" in config.warnings[0]


def test_an_ambiguous_or_empty_choice_is_an_error_and_writes_nothing(account):
    account.group("workers", 1, tags={})
    account.autoscaler(DISCOVERY, name="one")
    account.autoscaler(DISCOVERY, name="two")
    with pytest.raises(ConfigError, match="choose one with --cluster-autoscaler"):
        account.init()
    with pytest.raises(ConfigError, match="did you mean kube-system/one"):
        account.init(autoscaler="kube-system/on")
    with pytest.raises(ObservationError, match="--all-groups"):
        account.init(autoscaler="kube-system/one")
    assert not account.directory.exists()


def test_savings_add_a_direct_group_for_each_kind_of_node_with_the_subnets_of_all_its_zones(account):
    subnets = {
        each["AvailabilityZone"][-1]: each["SubnetId"] for each in account.moto.ec2.describe_subnets()["Subnets"]
    }
    for name, nodes, labels in (("web-a", 1, {}), ("web-b", 2, {}), ("ci-a", 1, {"team": "ci", SPOT: "SPOT"})):
        zone = {"VPCZoneIdentifier": subnets[name[-1]], "AvailabilityZones": [REGION + name[-1]]}
        account.group(name, nodes, placement=zone, labels={"eks.amazonaws.com/nodegroup": name, **labels})
    account.init(consolidates=True, other_types=True)
    settings = account.settings()
    web, ci = (each.direct for each in settings.aws.groups if each.direct)
    assert (web.name, web.like_group, web.subnets) == ("web", "web-b", (subnets["b"], subnets["a"]))
    assert web.limits == {"cpu": 2 * 20 * 4000}
    assert (ci.markets, ci.tags) == (("spot",), {"k8s.io/cluster-autoscaler/node-template/label/team": "ci"})
    assert settings.policy.consolidation.enabled
    assert settings.policy.setpoint == 1
    assert settings.policy.consolidation.min_saving_per_eviction == 0.0005


def test_an_empty_managed_node_group_gets_its_pool_from_its_taints_or_labels(account):
    account.group("workers", 1, tags={})
    add_node_group(account.moto, "gpu", cluster="prod", described={"taints": [{"key": "gpu", "effect": "NO_SCHEDULE"}]})
    add_node_group(account.moto, "ci", cluster="prod", described={"labels": {kube.POOL_LABEL: "builds"}})
    config = account.init()
    assert groups(config) == {"builds": ["eks-ci"], "default": ["workers"], "gpu": ["eks-gpu"]}
    assert [warning for warning in config.warnings if "nothing shows" in warning] == []
