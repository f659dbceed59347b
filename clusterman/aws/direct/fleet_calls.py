"""The CreateFleet request for a launch, and the instances in its reply."""

from collections.abc import Mapping
from typing import Any, Final

from clusterman.aws.descriptions import Description
from clusterman.aws.direct.launch_setup import LaunchSetup
from clusterman.aws.direct.shortfalls import FleetError
from clusterman.aws.direct.tags import launch_tags
from clusterman.core.discovery import DirectSpec
from clusterman.core.groups import Instance, Lifecycle
from clusterman.core.offerings import Launch, Market, Offering
from clusterman.core.record import PoolId
from clusterman.errors import ActionError

_OPTIONS: Final[dict[Market, dict[str, Any]]] = {
    Market.SPOT: {"SpotOptions": {"AllocationStrategy": "price-capacity-optimized"}},
    Market.ON_DEMAND: {
        "OnDemandOptions": {
            "AllocationStrategy": "prioritized",
            "CapacityReservationOptions": {"UsageStrategy": "use-capacity-reservations-first"},
        }
    },
}


def fleet_request(launch: Launch, pool: PoolId, spec: DirectSpec, setup: LaunchSetup) -> dict[str, Any]:
    """The same launch must give the same request, or AWS refuses its token. So it holds no price or time."""
    if launch.count < 1 or len({choice.market for choice in launch.choices}) != 1:
        raise ActionError("a launch needs a count of 1 or more, and choices that are all in one market")
    market = launch.choices[0].market
    if market not in spec.markets:
        raise ActionError(f"{spec.id} does not launch {market} instances; see its `markets`")
    if zones := sorted({choice.zone for choice in launch.choices} - setup.subnets.keys()):
        raise ActionError(f"{spec.id} has no subnet in {zones[0]}")
    overrides = [
        # The subnet implies the zone. The zone is sent too, because each error repeats its override.
        {"InstanceType": choice.type, "SubnetId": setup.subnets[choice.zone], "AvailabilityZone": choice.zone}
        | ({"Priority": float(position)} if market is Market.ON_DEMAND else {})
        for position, choice in enumerate(launch.choices)
    ]
    own = launch_tags(pool, spec.id, launch.token)
    # The fleet gets no borrowed tag, since one of them could make a pool with a `fleet:` entry select it.
    on_fleet = {key: value for key, value in setup.tags.items() if key in spec.tags}
    return {
        "Type": "instant",
        "ClientToken": launch.token,
        "LaunchTemplateConfigs": [{"LaunchTemplateSpecification": dict(setup.template), "Overrides": overrides}],
        "TargetCapacitySpecification": {"TotalTargetCapacity": launch.count, "DefaultTargetCapacityType": market.value},
        "TagSpecifications": [
            _tagging("instance", {**setup.tags, **own}),
            _tagging("volume", {**setup.tags, **own}),
            _tagging("fleet", on_fleet | own),
        ],
        **_OPTIONS[market],
    }


def instances_in(reply: Description, launch: Launch, setup: LaunchSetup) -> tuple[Instance, ...]:
    return tuple(
        Instance(
            id=instance_id,
            lifecycle=Lifecycle.PENDING,
            type=offering.type,
            zone=offering.zone,
            market=offering.market,
            launch_token=launch.token,
        )
        for batch in reply.get("Instances", ())
        for offering in [_offering_in(batch, launch, setup) or launch.choices[0]]
        for instance_id in batch.get("InstanceIds", ())
    )


def errors_in(reply: Description, launch: Launch, setup: LaunchSetup) -> list[FleetError]:
    return [
        FleetError(entry.get("ErrorCode", ""), entry.get("ErrorMessage", ""), _offering_in(entry, launch, setup))
        for entry in reply.get("Errors", ())
    ]


def _offering_in(entry: Description, launch: Launch, setup: LaunchSetup) -> Offering | None:
    """Returns the choice that a batch of instances or an error is about, if it names one."""
    override = entry.get("LaunchTemplateAndOverrides", {}).get("Overrides", {})
    kind = entry.get("InstanceType") or override.get("InstanceType")
    zones = (zone for zone, subnet in setup.subnets.items() if subnet == override.get("SubnetId"))
    zone = next(zones, override.get("AvailabilityZone"))
    return next((choice for choice in launch.choices if choice.type == kind and zone in (choice.zone, None)), None)


def _tagging(resource: str, tags: Mapping[str, str]) -> dict[str, Any]:
    return {"ResourceType": resource, "Tags": [{"Key": key, "Value": value} for key, value in sorted(tags.items())]}
