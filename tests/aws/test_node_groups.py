import json

import pytest

from clusterman import Autoscaler, PoolId, PoolManager
from clusterman.aws.cloud import AwsCloud
from clusterman.aws.session import Session
from clusterman.config.loading import load_settings
from clusterman.core.pods import Needs
from clusterman.core.selectors import Taint, selector_of
from clusterman.errors import ConfigError, ObservationError
from tests.support.builders import add_pending, generous, pool, targets
from tests.support.lab.aws import REGION
from tests.support.lab.eks import WINDOWS, add_node_group, new_version

DENIED = 403, '{"__type": "AccessDeniedException", "message": "no"}'


@pytest.fixture
def cloud(moto, tmp_path):
    def cloud(*entries, **clocks):
        (tmp_path / "prod").mkdir(exist_ok=True)
        groups = [{"eks": entry} for entry in entries or [{"cluster": "lab"}]]
        (tmp_path / "prod/web.kubernetes").write_text(json.dumps({"resource_groups": groups}))
        (tmp_path / "clusterman.yaml").write_text(json.dumps({"clusters": {"prod": {"aws_region": REGION}}}))
        selectors = load_settings(tmp_path / "clusterman.yaml", "prod", "web").aws.groups
        return AwsCloud(Session(REGION, moto.door.url), PoolId("prod", "web"), selectors, {}, **clocks)

    return cloud


def test_they_are_found_by_cluster_or_by_name_in_one_call(moto, cloud):
    for name, cluster in (("a", "lab"), ("b", "lab"), ("c", "lab"), ("elsewhere", "other")):
        add_node_group(moto, name, cluster=cluster)
    named = cloud({"cluster": "lab", "name": "b", "priority": 1}, {"cluster": "lab", "names": ["c"]}).groups()
    assert {group.managed_as: group.priority for group in named} == {"b": 1, "c": 0}
    assert moto.door.actions().count("DescribeAutoScalingGroups") == 1
    assert [group.id for group in cloud().groups()] == ["eks-a", "eks-b", "eks-c"]


def test_a_named_one_that_does_not_exist_is_a_doubt_or_if_alone_an_error(moto, cloud):
    add_node_group(moto, "a")
    assert "has no managed node group b" in cloud({"cluster": "lab", "names": ["a", "b"]}).groups()[0].doubt
    with pytest.raises(ObservationError, match="has no managed node group b"):
        cloud({"cluster": "lab", "name": "b"}).groups()


@pytest.mark.parametrize(
    "entry", [{"name": "a"}, {"cluster": "lab", "names": []}, {"cluster": "lab", "name": "a", "names": ["b"]}]
)
def test_an_entry_that_could_select_too_much_is_refused(cloud, entry):
    with pytest.raises(ConfigError, match=r"resource_groups\[0\]\.eks"):
        cloud(entry)


def test_eks_gives_the_labels_and_taints(moto, cloud):
    described = {
        "capacityType": "SPOT",
        "labels": {"team": "ml"},
        "taints": [{"key": "gpu", "effect": "NO_EXECUTE"}],
        "launchTemplate": {"id": "lt-1", "version": "4"},
    }
    add_node_group(moto, "a", described=described)
    (group,) = cloud().groups()
    assert group.taints == (Taint("gpu", "", "NoExecute"),)
    assert group.cloud_labels["team"] == "ml"
    assert group.cloud_labels["eks.amazonaws.com/capacityType"] == "SPOT"
    assert group.cloud_labels["eks.amazonaws.com/sourceLaunchTemplateVersion"] == "4"


def grows_for(cloud, labels):
    world = pool()
    add_pending(world, needs=Needs(node_selector=selector_of(labels)))
    manager = PoolManager(cloud, world.cluster, world)
    return targets(Autoscaler(world.pool, generous(), manager, world.store).dry_run()) != [0]


def test_an_empty_group_grows_for_each_label_that_its_node_would_get(moto, cloud):
    add_node_group(moto, "a", described={"labels": {"team": "ml"}})
    cloud = cloud()
    (group,) = cloud.groups()
    labels = {
        "eks.amazonaws.com/nodegroup": "a",
        "eks.amazonaws.com/capacityType": "ON_DEMAND",
        "topology.kubernetes.io/region": REGION,
        "topology.k8s.aws/zone-id": group.zone_ids[group.zones[0]],
        "beta.kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux",
        "team": "ml",
    }
    assert grows_for(cloud, labels)
    assert [key for key in labels if grows_for(cloud, {key: "other"})] == []


@pytest.mark.parametrize("by", ["image", "amiType"])
def test_an_empty_windows_group_grows_only_for_windows_pods(moto, cloud, by):
    add_node_group(moto, "a", described={"amiType": "WINDOWS_CORE_2022_x86_64" if by == "amiType" else "CUSTOM"})
    if by == "image":
        new_version(moto, "eks-a", ImageId=WINDOWS)
    cloud = cloud()
    assert grows_for(cloud, {"kubernetes.io/os": "windows"})
    assert not grows_for(cloud, {"kubernetes.io/os": "linux"})


def test_a_group_has_the_type_of_its_latest_template_while_old_instances_run(moto, cloud):
    add_node_group(moto, "a", 1)
    new_version(moto, "eks-a", InstanceType="m5.4xlarge")
    assert [kind.name for kind in cloud().groups()[0].types] == ["m5.4xlarge"]


def test_a_steady_cycle_does_not_ask_eks(moto, cloud):
    add_node_group(moto, "a", 1)
    cloud = cloud()
    cloud.groups()
    moto.door.calls.clear()
    cloud.groups()
    assert moto.door.actions() == ["DescribeAutoScalingGroups", "DescribeTags"]


def test_an_update_is_seen_as_soon_as_it_changes_the_group_and_its_end_within_half_a_minute(moto, cloud):
    described, seconds = add_node_group(moto, "a", 1), 0
    cloud = cloud(elapsed=lambda: seconds)
    cloud.groups()
    described["status"] = "UPDATING"
    moto.autoscaling.update_auto_scaling_group(AutoScalingGroupName="eks-a", MaxSize=206)
    (group,) = cloud.groups()
    assert group.upgrading == "EKS is updating node group a"
    assert group.cannot_shrink == group.upgrading
    assert group.cannot_launch is None
    described["status"], seconds = "ACTIVE", 30
    assert cloud.groups()[0].cannot_shrink is None


def test_the_read_before_a_removal_always_asks_eks(moto, cloud):
    described = add_node_group(moto, "a", 1)
    cloud = cloud()
    cloud.groups()
    described["status"] = "UPDATING"
    assert cloud.group("eks-a").cannot_shrink == "EKS is updating node group a"


def test_without_the_permission_a_group_shrinks_unless_it_has_old_instances(moto, cloud):
    add_node_group(moto, "a", 1)
    moto.door.spoil["DescribeNodegroup"] = lambda call: DENIED
    (group,) = cloud().groups()
    assert group.doubt is None
    assert group.cannot_shrink is None
    assert group.cloud_labels["eks.amazonaws.com/nodegroup"] == "a"
    new_version(moto, "eks-a")
    assert "allow that action in the IAM policy" in cloud().groups()[0].cannot_shrink
