"""The launch template, image, subnets and tags of a direct group, read from AWS."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

from botocore.exceptions import ClientError
from msgspec import Struct

from clusterman.aws.auto_scaling import describe_groups
from clusterman.aws.descriptions import NODE_TEMPLATE, Description, tags_of
from clusterman.aws.direct.tags import can_borrow
from clusterman.aws.ec2 import ec2_items
from clusterman.aws.session import Session, code_of
from clusterman.core.discovery import DirectSpec
from clusterman.core.offerings import Market
from clusterman.core.resources import DISK
from clusterman.core.selectors import ZONE_LABELS

MARKET_LABELS: Final = {
    Market.ON_DEMAND: {"karpenter.sh/capacity-type": "on-demand", "eks.amazonaws.com/capacityType": "ON_DEMAND"},
    Market.SPOT: {"karpenter.sh/capacity-type": "spot", "eks.amazonaws.com/capacityType": "SPOT"},
}
_ARCHITECTURES: Final = {"x86_64": "amd64", "arm64": "arm64"}
# A borrowed group's hints about these describe its own instances, and not every type, zone and market.
_VARYING_LABELS: Final = (
    *ZONE_LABELS,
    *MARKET_LABELS[Market.SPOT],
    "node.kubernetes.io/instance-type",
    "beta.kubernetes.io/instance-type",
    "topology.ebs.csi.aws.com/zone",
)


class SetupError(Exception):
    """AWS has answered, and the answer shows that the group cannot launch. The message ends with a hint."""


class LaunchSetup(Struct, frozen=True, kw_only=True):
    template: Mapping[str, str]  # as CreateFleet takes it
    name: str  # of the template
    version: int  # what `$Latest` or `$Default` stood for when it was read
    image: str
    template_id: str = ""
    read_at: float = 0
    architecture: str  # as Kubernetes names it
    subnets: Mapping[str, str]  # by zone
    tags: Mapping[str, str]  # for instances and volumes
    hints: Mapping[str, str]  # node-template tags, which are not sent to AWS
    problems: tuple[str, ...]  # each ends with a hint; the group launches what it still can


def read_setup(session: Session, spec: DirectSpec) -> LaunchSetup:
    """Raises SetupError, or ObservationError or botocore's errors if a read fails."""
    subnet_ids, borrowed, hints = spec.subnets, {}, {}
    if spec.like_group:
        group = _read_group(session, spec.like_group)
        template = _template_of(group)
        subnet_ids = subnet_ids or tuple(filter(None, group.get("VPCZoneIdentifier", "").replace(" ", "").split(",")))
        propagated = (tag for tag in group.get("Tags", ()) if tag.get("PropagateAtLaunch") and can_borrow(tag["Key"]))
        borrowed = tags_of({"Tags": propagated})
        hints = {key: value for key, value in tags_of(group).items() if _holds_for_any_type(key)}
    else:
        name = spec.launch_template or ""
        key = "LaunchTemplateId" if name.startswith("lt-") and _is_hex(name[3:]) else "LaunchTemplateName"
        template = {key: name, "Version": spec.version}
    version = _read_version(session, template)
    data, name = version["LaunchTemplateData"], version["LaunchTemplateName"]
    if not data.get("ImageId"):
        raise SetupError(f"launch template {name} has no image; set its ImageId")
    architecture = _read_architecture(session, data["ImageId"])
    if architecture is None:
        raise SetupError(f"image {data['ImageId']} of launch template {name} was not found; check its ImageId")
    subnets, problems = _read_subnets(session, subnet_ids, chosen=bool(spec.subnets))
    in_template = (tags_of(each) for each in data.get("TagSpecifications", ()) if each["ResourceType"] == "instance")
    return LaunchSetup(
        template=template,
        name=name,
        version=version["VersionNumber"],
        image=data["ImageId"],
        template_id=version.get("LaunchTemplateId", ""),
        architecture=architecture,
        subnets=subnets,
        tags={key: value for key, value in {**borrowed, **spec.tags}.items() if not key.startswith(NODE_TEMPLATE)},
        hints={**next(in_template, {}), **hints, **spec.tags},
        problems=(*problems, *_template_problems(name, data)),
    )


def _is_hex(text: str) -> bool:
    return len(text) >= 8 and not text.strip("0123456789abcdef")


def _holds_for_any_type(key: str) -> bool:
    kind, _, name = key.removeprefix(NODE_TEMPLATE).partition("/")
    varies = name != DISK if kind == "resources" else kind == "label" and name in _VARYING_LABELS
    return key.startswith(NODE_TEMPLATE) and not varies


def _read_group(session: Session, name: str) -> Description:
    if not (found := describe_groups(session, AutoScalingGroupNames=[name])):
        raise SetupError(f"there is no Auto Scaling group {name}; check like_group and aws_region")
    return found[0]


def _template_of(group: Description) -> dict[str, str]:
    mixed = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    template = group.get("LaunchTemplate") or mixed.get("LaunchTemplateSpecification")
    if not template:
        raise SetupError(f"{group['AutoScalingGroupName']} has no launch template; use launch_template instead")
    key = "LaunchTemplateId" if template.get("LaunchTemplateId") else "LaunchTemplateName"
    return {key: template[key], "Version": template.get("Version") or "$Default"}


def _read_version(session: Session, template: Mapping[str, str]) -> Description:
    (key, name), (_, version) = template.items()

    def read(**more: bool) -> Any:
        reply = session.client("ec2").describe_launch_template_versions(**{key: name}, Versions=[version], **more)
        return next(iter(reply["LaunchTemplateVersions"]), None)

    try:
        found = read()
        # Resolving needs ssm:GetParameters, so it is asked for only when the image is a parameter.
        if found and found["LaunchTemplateData"].get("ImageId", "").startswith("resolve:ssm:"):
            found = read(ResolveAlias=True)
    except ClientError as error:
        if not code_of(error).startswith("InvalidLaunchTemplate"):
            raise
        found = None
    if not found:
        raise SetupError(f"there is no version {version} of launch template {name}; check its name and aws_region")
    return dict(found)


def _read_architecture(session: Session, image: str) -> str | None:
    try:
        images = session.client("ec2").describe_images(ImageIds=[image])["Images"]
    except ClientError as error:
        if not code_of(error).startswith("InvalidAMIID"):
            raise
        return None
    return next((_ARCHITECTURES.get(each["Architecture"], each["Architecture"]) for each in images), None)


def _read_subnets(session: Session, ids: Sequence[str], *, chosen: bool) -> tuple[dict[str, str], list[str]]:
    """`chosen` says that the config lists them. A borrowed group may well have several subnets in a zone."""
    if not ids:
        raise SetupError("the group in like_group has no subnets; list some in subnets")
    # A filter, because one deleted subnet in SubnetIds fails the whole call.
    filters = [{"Name": "subnet-id", "Values": list(ids)}]
    found = {each["SubnetId"]: each for each in ec2_items(session, "describe_subnets", "Subnets[]", Filters=filters)}
    by_zone: dict[str, str] = {}
    problems = []
    for subnet in ids:
        if subnet not in found:
            problems.append(f"there is no subnet {subnet}; check subnets and aws_region")
        elif (first := by_zone.setdefault(zone := found[subnet]["AvailabilityZone"], subnet)) != subnet and chosen:
            problems.append(f"{first} and {subnet} are both in {zone}, so only the first is used; list one for a zone")
    if not by_zone:
        raise SetupError(problems[0])
    if len({each["VpcId"] for each in found.values()}) > 1:
        problems.append("the subnets are in different VPCs; list only those of the template's security groups")
    return dict(sorted(by_zone.items())), problems


def _template_problems(name: str, data: Description) -> list[str]:
    settings = {
        "InstanceMarketOptions": data.get("InstanceMarketOptions"),
        "InstanceRequirements": data.get("InstanceRequirements"),
        "a subnet": any(interface.get("SubnetId") for interface in data.get("NetworkInterfaces", ())),
        "a zone": data.get("Placement", {}).get("AvailabilityZone"),
    }
    hint = "add it, or for a managed node group use like_group"
    needs = {"instance profile": "IamInstanceProfile", "user data": "UserData"}
    return [
        f"launch template {name} sets {setting}, which clusterman chooses for each launch; remove it from the template"
        for setting, value in settings.items()
        if value
    ] + [
        f"launch template {name} has no {need}, so its instances may not join; {hint}"
        for need, key in needs.items()
        if not data.get(key)
    ]
