"""From a fleet and its instances to our description of a group."""

import math
from collections.abc import Mapping, Sequence

from msgspec import structs

from clusterman.aws.descriptions import Markers, declared_by_tags, marked_instance, weight_in
from clusterman.aws.ec2 import Ec2, Launch
from clusterman.aws.fleet_apis import Fleet, Offer
from clusterman.aws.prices import PurchaseOptions
from clusterman.core.groups import Group, Instance, Lifecycle


def fleet_to_group(
    fleet: Fleet, members: Mapping[str, str], ec2: Ec2, launches: Mapping[str, Launch], markers: Markers
) -> tuple[Group, PurchaseOptions]:
    """`members` gives the type of each instance that has not ended."""
    offers = [_resolved(offer, ec2) for offer in fleet.offers]

    def weight_of(name: str, launch: Launch | None = None) -> int:
        return weight_in(fleet.unit, name, ec2) or math.ceil(_offered_weight(offers, name, launch))

    instances = []
    for instance_id, name in members.items():
        launch = launches.get(instance_id)
        instance = Instance(
            id=instance_id,
            weight=weight_of(name, launch),
            lifecycle=Lifecycle.RUNNING if launch else Lifecycle.PENDING,
            type=name,
            zone=launch.zone if launch else "",
            shielded=True,  # every change of target keeps the surplus
        )
        instances.append(marked_instance(instance, launch, markers))
    spot = frozenset(instance_id for instance_id in members if instance_id in launches and launches[instance_id].spot)
    on_demand = [instance for instance in instances if instance.launched is not None and instance.id not in spot]
    base = _on_demand_base(fleet, on_demand)

    names = dict.fromkeys(offer.type for offer in offers if offer.type)
    if not all(offer.type for offer in offers):
        names |= dict.fromkeys(sorted(filter(None, members.values())))
    zones = {zone for offer in offers for zone in offer.zones} or {i.zone for i in instances if i.zone}
    fractional = next((offer.weight for offer in offers if offer.weight and offer.weight % 1), None)
    unusable = None
    if fractional and not fleet.cancelled:
        unusable = f"{fleet.id} has a weight of {fractional:g}; replace it with a fleet whose weights are whole numbers"
    fixed = None if fleet.type == "maintain" else f"it is a fleet of type {fleet.type}, which cannot be modified"
    steered = fleet.maintained and not unusable
    group = Group(
        id=fleet.id,
        desired=fleet.target if steered else 0 if fleet.cancelled else sum(i.weight for i in instances),
        min_size=fleet.floor if steered else 0,
        instances=tuple(base.get(instance.id, instance) for instance in instances),
        zones=tuple(sorted(zones)),
        stale=fleet.cancelled,
        state=fleet.state,
        types=tuple(structs.replace(ec2.instance_type(name), weight=weight_of(name)) for name in names),
        cannot_launch="it has been cancelled" if fleet.cancelled else fixed or unusable,
        cannot_shrink=unusable if fleet.maintained else None,
        doubt=unusable,
    )
    tags = {key: value for tags in reversed(fleet.tag_sets) for key, value in tags.items()}
    market = PurchaseOptions(
        spot,
        launches_spot=fleet.grows_by_spot or fleet.spot_target > 0,
        launches_on_demand=not fleet.grows_by_spot or sum(i.weight for i in on_demand) < fleet.on_demand_target,
    )
    return declared_by_tags(group, tags, [fleet.recipe]), market


def _resolved(offer: Offer, ec2: Ec2) -> Offer:
    return structs.replace(
        offer,
        type=ec2.launched_by(offer.template, None).type if offer.template else offer.type,
        zones=(*offer.zones, *ec2.zones_of(offer.subnets)),
    )


def _offered_weight(offers: Sequence[Offer], name: str, launch: Launch | None) -> float:
    """A type may weigh differently from one subnet or zone to the next."""
    matching = [offer for offer in offers if offer.type == name] or [offer for offer in offers if not offer.type]
    if launch:
        matching = (
            [offer for offer in matching if launch.subnet in offer.subnets]
            or [offer for offer in matching if launch.zone in offer.zones]
            or matching
        )
    return min((offer.weight or 1 for offer in matching or offers), default=1)


def _on_demand_base(fleet: Fleet, on_demand: Sequence[Instance]) -> dict[str, Instance]:
    """The instances that fill the on-demand target, protected: the fleet would replace them whatever its total."""
    base, left = {}, fleet.on_demand_target if fleet.maintained else 0
    for instance in sorted(on_demand, key=lambda instance: (instance.launched, instance.id)):
        if left > 0 and not instance.stale:
            cause = f"it fills the on-demand target of {fleet.id}; mark it stale to have it replaced"
            base[instance.id] = structs.replace(instance, protection=instance.protection or cause)
            left -= instance.weight
    return base
