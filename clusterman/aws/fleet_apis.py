"""Spot Fleet and EC2 Fleet: two similar APIs, converted to one data model."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any, Final, Protocol

from msgspec import Struct

from clusterman.aws.descriptions import Description, tags_of

_ENDED: Final = ("cancelled", "cancelled_terminating", "deleted", "deleted_terminating", "failed")


class LaunchOption(Struct, frozen=True):
    """A launch specification, or a launch template with one of its overrides."""

    type: str | None  # None if the template or a set of requirements decides
    weight: float | None
    subnets: tuple[str, ...]
    zones: tuple[str, ...]
    template: Mapping[str, str] | None = None  # only if it decides the type


class Fleet(Struct, frozen=True):
    id: str
    state: str
    activity: str
    type: str
    target: int
    unit: str | None
    on_demand_target: int
    options: tuple[LaunchOption, ...]
    tag_sets: tuple[Mapping[str, str], ...]  # its own, then those that it puts on its instances
    recipe: Any
    spot_target: int = 0
    grows_by_spot: bool = True
    on_demand_follows: bool = False  # its on-demand part is the rest of the total, and not a figure of its own
    launched: Mapping[str, str] = {}  # an instant fleet's instances, and their types

    @property
    def ended(self) -> bool:
        return self.state in _ENDED

    @property
    def cancelled(self) -> bool:
        return self.ended or self.state in ("cancelled_running", "deleted_running")

    @property
    def modifying(self) -> bool:
        return self.state in ("modifying", "submitted")

    @property
    def maintained(self) -> bool:
        """Whether it replaces terminated instances, and has a target that can be changed."""
        return self.type == "maintain" and not self.cancelled

    @property
    def floor(self) -> int:
        """The minimum target: the on-demand and spot parts that the owner set explicitly."""
        return min(self.on_demand_target + (0 if self.grows_by_spot else self.spot_target), self.target)


class FleetApi(Protocol):
    noun: str

    def fleets(self, ec2: Any, fleet_id: str | None = None) -> list[Fleet]: ...

    def instances(self, ec2: Any, fleet_id: str) -> dict[str, str]:
        """Returns the instance types, by instance id."""

    def modify(self, ec2: Any, fleet: Fleet, target: int) -> bool:
        """Never terminates excess instances. Returns False if AWS declined."""

    def history(self, ec2: Any, fleet_id: str, since: datetime) -> list[Description]: ...


class SpotFleetApi:
    noun = "Spot Fleet"

    def fleets(self, ec2: Any, fleet_id: str | None = None) -> list[Fleet]:
        which = {"SpotFleetRequestIds": [fleet_id]} if fleet_id else {}
        return list(map(self._fleet, _items(ec2.describe_spot_fleet_requests, "SpotFleetRequestConfigs", **which)))

    def instances(self, ec2: Any, fleet_id: str) -> dict[str, str]:
        return _types(_items(ec2.describe_spot_fleet_instances, "ActiveInstances", SpotFleetRequestId=fleet_id))

    def modify(self, ec2: Any, fleet: Fleet, target: int) -> bool:
        reply = ec2.modify_spot_fleet_request(
            SpotFleetRequestId=fleet.id, TargetCapacity=target, ExcessCapacityTerminationPolicy="noTermination"
        )
        return bool(reply.get("Return", True))

    def history(self, ec2: Any, fleet_id: str, since: datetime) -> list[Description]:
        call = ec2.describe_spot_fleet_request_history
        return list(_items(call, "HistoryRecords", SpotFleetRequestId=fleet_id, StartTime=since))

    @staticmethod
    def _fleet(description: Description) -> Fleet:
        config = description["SpotFleetRequestConfig"]
        specifications, templates = config.get("LaunchSpecifications", []), config.get("LaunchTemplateConfigs", [])
        given = [tags for holder in (config, *specifications) for tags in holder.get("TagSpecifications", ())]
        return Fleet(
            id=description["SpotFleetRequestId"],
            state=description["SpotFleetRequestState"],
            activity=description.get("ActivityStatus", ""),
            type=config.get("Type", "maintain"),
            target=config["TargetCapacity"],
            unit=config.get("TargetCapacityUnitType"),
            on_demand_target=config.get("OnDemandTargetCapacity", 0),
            options=(*map(_launch_option, specifications), *_template_options(templates)),
            tag_sets=tuple(map(tags_of, (description, *given))),
            recipe=[specifications, templates],
        )


class Ec2FleetApi:
    noun = "EC2 Fleet"

    def fleets(self, ec2: Any, fleet_id: str | None = None) -> list[Fleet]:
        which = {"FleetIds": [fleet_id]} if fleet_id else {}
        return list(map(self._fleet, _items(ec2.describe_fleets, "Fleets", **which)))

    def instances(self, ec2: Any, fleet_id: str) -> dict[str, str]:
        return _types(_items(ec2.describe_fleet_instances, "ActiveInstances", FleetId=fleet_id))

    def modify(self, ec2: Any, fleet: Fleet, target: int) -> bool:
        # The parts must not add up to more than the total.
        parts = {
            "OnDemandTargetCapacity": fleet.on_demand_target,
            "SpotTargetCapacity": min(fleet.spot_target, target - fleet.on_demand_target),
        }
        stated = {"OnDemandTargetCapacity": fleet.on_demand_target, "SpotTargetCapacity": fleet.spot_target}
        parts = {key: amount for key, amount in parts.items() if stated[key]}
        if fleet.on_demand_follows:
            parts["OnDemandTargetCapacity"] = max(target - fleet.spot_target, 0)
        reply = ec2.modify_fleet(
            FleetId=fleet.id,
            TargetCapacitySpecification={"TotalTargetCapacity": target, **parts},
            ExcessCapacityTerminationPolicy="no-termination",
        )
        return bool(reply.get("Return", True))

    def history(self, ec2: Any, fleet_id: str, since: datetime) -> list[Description]:
        return list(_items(ec2.describe_fleet_history, "HistoryRecords", FleetId=fleet_id, StartTime=since))

    @staticmethod
    def _fleet(description: Description) -> Fleet:
        capacity, templates = description["TargetCapacitySpecification"], description.get("LaunchTemplateConfigs", [])
        on_demand, spot = capacity.get("OnDemandTargetCapacity", 0), capacity.get("SpotTargetCapacity", 0)
        grows_by_spot = capacity.get("DefaultTargetCapacityType") == "spot"
        follows = not grows_by_spot and on_demand > 0 and on_demand + spot >= capacity["TotalTargetCapacity"]
        return Fleet(
            id=description["FleetId"],
            state=description["FleetState"],
            activity=description.get("ActivityStatus", ""),
            type=description.get("Type", "maintain"),
            target=capacity["TotalTargetCapacity"],
            unit=capacity.get("TargetCapacityUnitType"),
            on_demand_target=0 if follows else on_demand,
            on_demand_follows=follows,
            options=tuple(_template_options(templates)),
            tag_sets=(tags_of(description),),
            recipe=templates,
            spot_target=spot,
            grows_by_spot=grows_by_spot,
            launched={
                instance_id: batch.get("InstanceType", "")
                for batch in description.get("Instances", ())
                for instance_id in batch.get("InstanceIds", ())
            },
        )


def _items(call: Callable[..., Description], key: str, **arguments: Any) -> Iterator[Description]:
    """botocore has no paginator for half of these calls."""
    while True:
        page = call(**arguments)
        yield from page.get(key, ())
        if page.get("NextToken") in (None, "", arguments.get("NextToken")):
            return
        arguments["NextToken"] = page["NextToken"]


def _types(entries: Iterator[Description]) -> dict[str, str]:
    return {entry["InstanceId"]: entry.get("InstanceType", "") for entry in entries if entry.get("InstanceId")}


def _template_options(configs: list[Description]) -> Iterator[LaunchOption]:
    for config in configs:
        for override in config.get("Overrides") or [{}]:
            yield _launch_option(override, config.get("LaunchTemplateSpecification"))


def _launch_option(entry: Description, template: Mapping[str, str] | None = None) -> LaunchOption:
    subnets = [holder.get("SubnetId") for holder in (entry, *entry.get("NetworkInterfaces", ()))]
    zones = [holder.get("AvailabilityZone") for holder in (entry, entry.get("Placement", {}))]
    return LaunchOption(
        type=entry.get("InstanceType"),
        weight=entry.get("WeightedCapacity"),
        subnets=_split(subnets),
        zones=_split(zones),
        template=None if "InstanceType" in entry or "InstanceRequirements" in entry else template,
    )


def _split(lists: list[str | None]) -> tuple[str, ...]:
    return tuple(name for text in lists if text for name in text.replace(",", " ").split())
