"""Converts AWS's description of an Auto Scaling group to a Group. Fleets use some of the same helpers."""

import hashlib
import json
import logging
from collections.abc import Mapping
from typing import Any, Final

from msgspec import structs

from clusterman.aws.ec2 import CORDONED_TAG, STALE_TAG, InstanceDetails, InstanceTags
from clusterman.aws.group_prices import PurchaseOptions
from clusterman.aws.lookups import LaunchSource, Lookups, launch_source
from clusterman.core.discovery import GroupSelector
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


def launch_source_of(description: Description) -> LaunchSource | None:
    """Returns the group's launch template or configuration, unless overrides choose its instance types."""
    mixed = description.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    if mixed.get("Overrides"):
        return None
    template = description.get("LaunchTemplate") or mixed.get("LaunchTemplateSpecification")
    return launch_source(template, description.get("LaunchConfigurationName"))


def type_names_of(description: Description, lookups: Lookups) -> list[str | None]:
    overrides = description.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {}).get("Overrides", ())
    named = [entry.get("InstanceType") for entry in (*overrides, *description.get("Instances", ()))]
    return [*named, lookups.launch_settings(launch_source_of(description)).type]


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
    names = list(weights) or sorted({instance.type for instance in instances if instance.alive and instance.type})
    if not names and not mixed.get("Overrides"):
        names = list(filter(None, [lookups.launch_settings(launch_source_of(description)).type]))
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
    if described:
        # The instances show the purchase option, so a steady cycle does not have to read the launch template.
        return PurchaseOptions(spot, bool(spot), on_demand > 0)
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
        stale=truth_of(instance_tags.get((instance.id, STALE_TAG), "")) is True,
        protection=protection,
    )


def _to_instance(
    entry: Description, weight: int, details: Mapping[str, InstanceDetails], instance_tags: InstanceTags
) -> Instance:
    state = entry.get("LifecycleState", "")
    lifecycle = lifecycle_of(state)
    unusual = lifecycle is Lifecycle.RUNNING and state != "InService"
    instance = Instance(
        id=entry["InstanceId"],
        weight=weight,
        lifecycle=lifecycle,
        type=entry.get("InstanceType", ""),
        zone=entry.get("AvailabilityZone", ""),
        protection=f"it is in lifecycle state {state}" if unusual else None,
        shielded=bool(entry.get("ProtectedFromScaleIn")),
    )
    return with_details(instance, details.get(instance.id), instance_tags)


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
