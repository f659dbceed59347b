"""From AWS's description of an Auto Scaling group to ours."""

import hashlib
import json
import logging
from collections.abc import Mapping
from typing import Any, Final

from msgspec import structs

from clusterman.aws.ec2 import CORDONED_TAG, STALE_TAG, Ec2, Launch
from clusterman.core.groups import Group, Instance, InstanceType, Lifecycle
from clusterman.core.quantities import amount_of, truth_of
from clusterman.core.resources import CPU, MEMORY
from clusterman.core.selectors import Taint

logger = logging.getLogger(__name__)

Description = Mapping[str, Any]
_NODE_TEMPLATE: Final = "k8s.io/cluster-autoscaler/node-template/"


def tags_of(description: Description) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in description.get("Tags", ())}


def lifecycle_of(state: str) -> Lifecycle:
    if state.startswith("Pending"):
        return Lifecycle.PENDING
    if state.startswith("Terminat"):
        return Lifecycle.TERMINATING
    if state.startswith(("Warmed", "Detach")) or state.endswith("Standby"):
        return Lifecycle.ASIDE
    return Lifecycle.RUNNING


def to_group(
    description: Description, ec2: Ec2, launches: Mapping[str, Launch], markers: Mapping[tuple[str, str], str]
) -> Group:
    name = description["AutoScalingGroupName"]
    mixed = description.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    overrides = [override for override in mixed.get("Overrides", ()) if "InstanceType" in override]
    weights = {override["InstanceType"]: int(override.get("WeightedCapacity") or 1) for override in overrides}

    def weight_of(instance_type: str) -> int:
        unit = description.get("DesiredCapacityType")
        if unit in ("vcpu", "memory-mib") and instance_type:
            resources = ec2.instance_type(instance_type).resources
            return max(resources.get(CPU, 0) // 1000 if unit == "vcpu" else resources.get(MEMORY, 0) // 2**20, 1)
        return weights.get(instance_type) or min(weights.values(), default=1)

    instances = tuple(
        _to_instance(
            entry, int(entry.get("WeightedCapacity") or weight_of(entry.get("InstanceType", ""))), launches, markers
        )
        for entry in description.get("Instances", ())
    )
    template = description.get("LaunchTemplate") or mixed.get("LaunchTemplateSpecification")
    configuration = description.get("LaunchConfigurationName")
    names = list(weights) or sorted({instance.type for instance in instances if instance.alive and instance.type})
    if not names and not mixed.get("Overrides"):
        names = list(filter(None, [ec2.type_launched_by(template, configuration)]))
    types: tuple[InstanceType, ...] = tuple(structs.replace(ec2.instance_type(n), weight=weight_of(n)) for n in names)

    hints = {
        key.removeprefix(_NODE_TEMPLATE): v for key, v in tags_of(description).items() if key.startswith(_NODE_TEMPLATE)
    }
    recipe = json.dumps([template, configuration, mixed.get("Overrides"), hints], sort_keys=True, default=str)
    suspended = {process["ProcessName"] for process in description.get("SuspendedProcesses", ())}
    deleting = "it is being deleted" if description.get("Status") else None
    zones = tuple(sorted(description.get("AvailabilityZones", ())))
    return Group(
        id=name,
        desired=description["DesiredCapacity"],
        min_size=description["MinSize"],
        max_size=description["MaxSize"],
        instances=instances,
        zones=zones,
        types=types,
        labels=_under(hints, "label/"),
        taints=tuple(sorted(_taint(key, value) for key, value in _under(hints, "taint/").items())),
        resources=_resources(name, _under(hints, "resources/")),
        recipe=hashlib.sha256(recipe.encode()).hexdigest()[:16],
        rebalances=len(zones) > 1 and "AZRebalance" not in suspended,
        cannot_launch="its Launch process is suspended" if "Launch" in suspended else deleting,
        cannot_shrink=f"the Terminate process of {name} is suspended" if "Terminate" in suspended else None,
    )


def _to_instance(
    entry: Description, weight: int, launches: Mapping[str, Launch], markers: Mapping[tuple[str, str], str]
) -> Instance:
    instance_id, state = entry["InstanceId"], entry.get("LifecycleState", "")
    launch, lifecycle = launches.get(instance_id), lifecycle_of(state)
    protection = None
    if (cordoned := markers.get((instance_id, CORDONED_TAG))) is not None and truth_of(cordoned) is not False:
        protection = f"it is tagged {CORDONED_TAG}={cordoned}"
    elif lifecycle is Lifecycle.RUNNING and state != "InService":
        protection = f"it is in lifecycle state {state}"
    return Instance(
        id=instance_id,
        weight=weight,
        lifecycle=lifecycle,
        launched=launch.time if launch else None,
        type=entry.get("InstanceType", ""),
        zone=entry.get("AvailabilityZone", ""),
        address=launch.address if launch else None,
        stale=truth_of(markers.get((instance_id, STALE_TAG), "")) is True,
        protection=protection,
        shielded=bool(entry.get("ProtectedFromScaleIn")),
    )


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
