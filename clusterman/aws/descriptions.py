"""Converts AWS's description of an Auto Scaling group to a Group. Fleets use some of the same helpers."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any, Final

from msgspec import structs

from clusterman.aws.drift import with_drift
from clusterman.aws.ec2 import CORDONED_TAG, STALE_TAG, InstanceDetails, InstanceTags, template_version
from clusterman.aws.group_prices import PurchaseOptions
from clusterman.aws.launch_templates import LaunchSource, launch_source
from clusterman.aws.lookups import Lookups
from clusterman.core.discovery import EKS_NODE_GROUP_TAG, GroupSelector
from clusterman.core.groups import Group, Instance, InstanceType, Lifecycle
from clusterman.core.quantities import amount_of, truth_of
from clusterman.core.record import PoolId
from clusterman.core.selectors import Taint
from clusterman.core.zones import ZoneRule

logger = logging.getLogger(__name__)

Description = Mapping[str, Any]
NODE_TEMPLATE: Final = "k8s.io/cluster-autoscaler/node-template/"


def tags_of(description: Description) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in description.get("Tags", ())}


def is_selected(tags: Mapping[str, str], selector: GroupSelector, pool: PoolId) -> bool:
    if selector.node_groups and tags.get(EKS_NODE_GROUP_TAG) not in selector.node_groups:
        return False
    if selector.tag is None:
        return selector.tags.items() <= tags.items()
    try:
        value = json.loads(tags.get(selector.tag, ""))
    except ValueError:
        return False
    return isinstance(value, dict) and (value.get("pool"), value.get("paasta_cluster")) == (pool.pool, pool.cluster)


def lifecycle_of(state: str) -> Lifecycle:
    if state.startswith("Pending"):
        return Lifecycle.PENDING
    if state.startswith("Terminat"):
        return Lifecycle.TERMINATING
    if state.startswith(("Warmed", "Detach")) or state.endswith("Standby"):
        return Lifecycle.ASIDE
    return Lifecycle.RUNNING


def launch_source_of(description: Description, instance_type: str = "") -> LaunchSource | None:
    """Returns the group's launch template or configuration. An override may give a type a template of its own."""
    mixed = description.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    own = _override_for(description, instance_type).get("LaunchTemplateSpecification")
    template = own or description.get("LaunchTemplate") or mixed.get("LaunchTemplateSpecification")
    return launch_source(template, description.get("LaunchConfigurationName"))


def launch_sources_of(description: Description) -> list[LaunchSource | None]:
    own = (launch_source(each.get("LaunchTemplateSpecification")) for each in _overrides(description))
    return [launch_source_of(description), *own]


def needs_template(description: Description) -> bool:
    """Whether only the launch template or the instances can say which type the group launches."""
    return not _overrides(description)


def type_names_of(description: Description, lookups: Lookups) -> list[str | None]:
    named = [entry.get("InstanceType") for entry in (*_overrides(description), *description.get("Instances", ()))]
    return [*named, lookups.launch_settings(launch_source_of(description)).type]


def with_drifts(group: Group, description: Description, lookups: Lookups, now: float) -> Group:
    current = {}
    for name in {instance.type for instance in group.instances}:
        source = launch_source_of(description, name)
        if name and not _override_for(description, name) and any(launch_sources_of(description)[1:]):
            current[name] = "", "", now  # it may have come from any of the templates
            continue
        template = lookups.launch_settings(source).template
        current[name] = _image_for(description, name, lookups), template, now - lookups.settings_age(source)
    return structs.replace(group, instances=tuple(with_drift(i, *current[i.type]) for i in group.instances))


def to_group(
    description: Description, lookups: Lookups, details: Mapping[str, InstanceDetails], instance_tags: InstanceTags
) -> Group:
    name = description["AutoScalingGroupName"]
    mixed = description.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    overrides = [override for override in mixed.get("Overrides", ()) if "InstanceType" in override]
    weights = {override["InstanceType"]: int(override.get("WeightedCapacity") or 1) for override in overrides}

    def weight_of(instance_type: str) -> int:
        counted = lookups.weight_in(description.get("DesiredCapacityType"), instance_type)
        return counted or weights.get(instance_type) or min(weights.values(), default=1)

    instances = tuple(
        _to_instance(
            entry,
            int(entry.get("WeightedCapacity") or weight_of(entry.get("InstanceType", ""))),
            details,
            instance_tags,
        )
        for entry in description.get("Instances", ())
    )
    template = description.get("LaunchTemplate") or mixed.get("LaunchTemplateSpecification")
    configuration = description.get("LaunchConfigurationName")
    settings = lookups.launch_settings(launch_source_of(description))
    names = list(weights) or ([settings.type] if settings.type and not _overrides(description) else [])
    names = names or sorted({instance.type for instance in instances if instance.alive and instance.type})
    types: tuple[InstanceType, ...] = tuple(
        structs.replace(lookups.instance_type(n), weight=weight_of(n)) for n in names
    )

    suspended = {process["ProcessName"] for process in description.get("SuspendedProcesses", ())}
    deleting = "it is being deleted" if description.get("Status") else None
    zones = tuple(sorted(description.get("AvailabilityZones", ())))
    group = Group(
        id=name,
        desired=description["DesiredCapacity"],
        min_size=description["MinSize"],
        max_size=description["MaxSize"],
        instances=instances,
        zones=zones,
        types=types,
        image=_image_for(description, names[0] if names else "", lookups),
        zone_rule=ZoneRule(rebalancer="AZRebalance"),
        rebalances=len(zones) > 1 and "AZRebalance" not in suspended,
        cannot_launch="its Launch process is suspended" if "Launch" in suspended else deleting,
        cannot_shrink=f"the Terminate process of {name} is suspended" if "Terminate" in suspended else None,
    )
    return with_node_template(group, tags_of(description), [template, configuration, mixed.get("Overrides")])


def purchase_options_of(
    description: Description, group: Group, lookups: Lookups, details: Mapping[str, InstanceDetails]
) -> PurchaseOptions:
    described = [instance for instance in group.alive if instance.id in details]
    spot = frozenset(instance.id for instance in described if details[instance.id].spot)
    on_demand = sum(instance.weight for instance in described if instance.id not in spot)
    if policy := description.get("MixedInstancesPolicy"):
        split = policy.get("InstancesDistribution", {})
        percent = split.get("OnDemandPercentageAboveBaseCapacity", 100)
        return PurchaseOptions(spot, percent < 100, percent > 0 or on_demand < split.get("OnDemandBaseCapacity", 0))
    if current := [instance for instance in described if not instance.drift]:
        # They show the market even if the launch template cannot be read.
        markets = {instance.id in spot for instance in current}
        return PurchaseOptions(spot, True in markets, False in markets)
    settings = lookups.launch_settings(launch_source_of(description))
    return PurchaseOptions(spot, settings.spot, not settings.spot)


def with_node_template(group: Group, tags: Mapping[str, str], launch_inputs: list[Any]) -> Group:
    hints = _under(tags, NODE_TEMPLATE)
    recipe = json.dumps([*launch_inputs, hints], sort_keys=True, default=str)
    return structs.replace(
        group,
        labels=_under(hints, "label/"),
        taints=tuple(sorted(_taint(key, value) for key, value in _under(hints, "taint/").items())),
        resources=_resources(group.id, _under(hints, "resources/")),
        recipe=hashlib.sha256(recipe.encode()).hexdigest()[:16],
    )


def with_details(instance: Instance, launch: InstanceDetails | None, instance_tags: InstanceTags) -> Instance:
    """Returns the instance with its launch time, its address and the effect of its tags."""
    protection = instance.protection
    if (cordoned := instance_tags.get((instance.id, CORDONED_TAG))) is not None and truth_of(cordoned) is not False:
        protection = f"it is tagged {CORDONED_TAG}={cordoned}"
    return structs.replace(
        instance,
        launched=launch.time if launch else None,
        address=launch.address if launch else None,
        image=launch.image if launch else "",
        template=(launch.template if launch else "") or instance.template,
        stale=truth_of(instance_tags.get((instance.id, STALE_TAG), "")) is True,
        protection=protection,
    )


def _to_instance(
    entry: Description, weight: int, details: Mapping[str, InstanceDetails], instance_tags: InstanceTags
) -> Instance:
    state = entry.get("LifecycleState", "")
    lifecycle = lifecycle_of(state)
    template = entry.get("LaunchTemplate", {})
    unusual = lifecycle is Lifecycle.RUNNING and state != "InService"
    instance = Instance(
        id=entry["InstanceId"],
        weight=weight,
        lifecycle=lifecycle,
        type=entry.get("InstanceType", ""),
        zone=entry.get("AvailabilityZone", ""),
        protection=f"it is in lifecycle state {state}" if unusual else None,
        shielded=bool(entry.get("ProtectedFromScaleIn")),
        template=template_version(template.get("LaunchTemplateId"), template.get("Version"))
        or entry.get("LaunchConfigurationName", ""),
    )
    return with_details(instance, details.get(instance.id), instance_tags)


def _overrides(description: Description) -> Sequence[Description]:
    return description.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {}).get("Overrides") or ()


def _override_for(description: Description, instance_type: str) -> Description:
    """An override with requirements in place of a type stands for the types that no other one names."""
    overrides = _overrides(description) if instance_type else ()
    named = [each for each in overrides if each.get("InstanceType") == instance_type]
    matching = named or [each for each in overrides if "InstanceType" not in each]
    return matching[0] if len(matching) == 1 else {}


def _image_for(description: Description, instance_type: str, lookups: Lookups) -> str:
    if image := _override_for(description, instance_type).get("ImageId"):
        return str(image) if image.startswith("ami-") else ""
    return lookups.launch_settings(launch_source_of(description, instance_type)).image


def _under(hints: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {key.removeprefix(prefix): value for key, value in hints.items() if key.startswith(prefix)}


def _taint(key: str, text: str) -> Taint:
    value, colon, effect = text.rpartition(":")
    return Taint(key, value, effect) if colon else Taint(key, text)


def _resources(group: str, quantities: Mapping[str, str]) -> dict[str, int]:
    resources = {}
    for name, quantity in quantities.items():
        try:
            resources[name] = amount_of(name, quantity)
        except ValueError as error:
            logger.warning("ignoring a node-template tag of %s: %s", group, error)
    return resources
