"""Converts a fleet and its instances to a Group."""

import math
from collections.abc import Iterable, Mapping, Sequence

from msgspec import structs

from clusterman.aws.descriptions import with_details, with_node_template
from clusterman.aws.ec2 import InstanceDetails, InstanceTags
from clusterman.aws.fleet_apis import Fleet, LaunchOption
from clusterman.aws.group_prices import PurchaseOptions
from clusterman.aws.launch_templates import launch_source
from clusterman.aws.lookups import Lookups
from clusterman.core.groups import Group, Instance, Lifecycle


def fleet_to_group(
    fleet: Fleet,
    members: Mapping[str, str],
    lookups: Lookups,
    details: Mapping[str, InstanceDetails],
    instance_tags: InstanceTags,
) -> tuple[Group, PurchaseOptions]:
    """`members` holds the type of each instance that is still alive."""
    options = [_resolved(option, lookups) for option in fleet.options]

    def weight_of(name: str, launch: InstanceDetails | None = None) -> int:
        return lookups.weight_in(fleet.unit, name) or math.ceil(_configured_weight(options, name, launch))

    instances = []
    for instance_id, name in members.items():
        launch = details.get(instance_id)
        instance = Instance(
            id=instance_id,
            weight=weight_of(name, launch),
            lifecycle=Lifecycle.RUNNING if launch else Lifecycle.PENDING,
            type=name,
            zone=launch.zone if launch else "",
            shielded=True,  # we never let a change of target terminate instances
        )
        instances.append(with_details(instance, launch, instance_tags))
    spot = frozenset(instance_id for instance_id in members if instance_id in details and details[instance_id].spot)
    on_demand = [instance for instance in instances if instance.launched is not None and instance.id not in spot]
    base = _on_demand_base(fleet, on_demand)

    names = dict.fromkeys(option.type for option in options if option.type)
    if not all(option.type for option in options):
        names |= dict.fromkeys(sorted(filter(None, members.values())))
    zones = {zone for option in options for zone in option.zones} or {i.zone for i in instances if i.zone}
    fractional = next((option.weight for option in options if option.weight and option.weight % 1), None)
    unusable = None
    if fractional and not fleet.cancelled:
        unusable = f"{fleet.id} has a weight of {fractional:g}; replace it with a fleet whose weights are whole numbers"
    fixed = None if fleet.type == "maintain" else f"it is a fleet of type {fleet.type}, which cannot be modified"
    managed = fleet.maintained and not unusable
    group = Group(
        id=fleet.id,
        desired=fleet.target if managed else 0 if fleet.cancelled else sum(i.weight for i in instances),
        min_size=fleet.floor if managed else 0,
        instances=tuple(base.get(instance.id, instance) for instance in instances),
        zones=tuple(sorted(zones)),
        stale=fleet.cancelled,
        state=fleet.state,
        types=tuple(structs.replace(lookups.instance_type(name), weight=weight_of(name)) for name in names),
        cannot_launch="it has been cancelled" if fleet.cancelled else fixed or unusable,
        cannot_shrink=unusable if fleet.maintained else None,
        doubt=unusable,
    )
    tags = {key: value for tags in reversed(fleet.tag_sets) for key, value in tags.items()}
    purchase = PurchaseOptions(
        spot,
        launches_spot=fleet.grows_by_spot or fleet.spot_target > 0,
        launches_on_demand=not fleet.grows_by_spot or sum(i.weight for i in on_demand) < fleet.on_demand_target,
    )
    return with_node_template(group, tags, [fleet.recipe]), purchase


def load_lookups(lookups: Lookups, fleets: Sequence[Fleet], running_types: Iterable[str]) -> tuple[str | None, ...]:
    """Loads what `fleet_to_group` needs. Returns the doubts about the types, the templates and the subnets."""
    options = [option for fleet in fleets for option in fleet.options]
    templates = lookups.load_launch_settings(launch_source(option.template) for option in options)
    subnets = lookups.load_zones(subnet for option in options for subnet in option.subnets)
    types = lookups.load_types([*running_types, *(_resolved(option, lookups).type for option in options)])
    return types, templates, subnets


def _resolved(option: LaunchOption, lookups: Lookups) -> LaunchOption:
    return structs.replace(
        option,
        type=lookups.launch_settings(launch_source(option.template)).type if option.template else option.type,
        zones=(*option.zones, *lookups.zones_of(option.subnets)),
    )


def _configured_weight(options: Sequence[LaunchOption], name: str, launch: InstanceDetails | None) -> float:
    """The weight of a type can differ between subnets or zones."""
    matching = [option for option in options if option.type == name] or [
        option for option in options if not option.type
    ]
    if launch:
        matching = (
            [option for option in matching if launch.subnet in option.subnets]
            or [option for option in matching if launch.zone in option.zones]
            or matching
        )
    return min((option.weight or 1 for option in matching or options), default=1)


def _on_demand_base(fleet: Fleet, on_demand: Sequence[Instance]) -> dict[str, Instance]:
    """Returns the instances that fill the on-demand target, as protected. The fleet would always replace them."""
    base, left = {}, fleet.on_demand_target if fleet.maintained else 0
    for instance in sorted(on_demand, key=lambda instance: (instance.launched, instance.id)):
        if left > 0 and not instance.stale:
            cause = f"it fills the on-demand target of {fleet.id}; mark it stale to have it replaced"
            base[instance.id] = structs.replace(instance, protection=instance.protection or cause)
            left -= instance.weight
    return base
