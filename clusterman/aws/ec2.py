"""Facts about instances and instance types. Facts that never change are read once and cached."""

import logging
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Final

from msgspec import Struct

from clusterman.aws.session import AWS_ERRORS, Session, describe, reading, writing
from clusterman.core.groups import InstanceType
from clusterman.core.resources import AMD_GPU, CPU, MEMORY, NVIDIA_GPU

logger = logging.getLogger(__name__)

STALE_TAG: Final = "clusterman:is_stale"
CORDONED_TAG: Final = "is_cordoned"
_MAX_FILTER_VALUES: Final = 200
_LOOKUP_VALID_SECONDS: Final = 600
_GPUS: Final = {"NVIDIA": NVIDIA_GPU, "AMD": AMD_GPU}
_ARCHITECTURES: Final = {"x86_64": "amd64", "arm64": "arm64"}


class InstanceDetails(Struct, frozen=True):
    time: float
    address: str | None
    zone: str = ""
    subnet: str = ""
    spot: bool = False


class LaunchSettings(Struct, frozen=True):
    """The instance type and purchase option in a launch template or launch configuration."""

    type: str | None = None
    spot: bool = False


class Ec2:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._launches: dict[str, InstanceDetails] = {}
        self._types: dict[str, InstanceType] = {}
        self._lookups: dict[tuple[str, ...], tuple[float, LaunchSettings]] = {}
        self._zones: dict[str, str] = {}

    def details(self, instance_ids: Collection[str], *, forget_others: bool) -> Mapping[str, InstanceDetails]:
        """Instances that EC2 cannot describe yet are left out."""
        with self._lock:
            found = {instance: self._launches[instance] for instance in instance_ids if instance in self._launches}
        for instance in self._describe(set(instance_ids) - found.keys()):
            found[instance["InstanceId"]] = InstanceDetails(
                instance["LaunchTime"].timestamp(),
                instance.get("PrivateIpAddress"),
                instance.get("Placement", {}).get("AvailabilityZone", ""),
                instance.get("SubnetId", ""),
                instance.get("InstanceLifecycle") == "spot",
            )
        with self._lock:
            complete = {instance: launch for instance, launch in found.items() if launch.address}
            self._launches = complete if forget_others else self._launches | complete
        return found

    def in_states(self, instance_ids: Collection[str], states: Sequence[str]) -> set[str]:
        found = self._describe(instance_ids, {"Name": "instance-state-name", "Values": list(states)})
        return {instance["InstanceId"] for instance in found}

    def zones_of(self, subnets: Collection[str]) -> list[str]:
        """Returns the zones of the subnets that can be looked up."""
        if unknown := sorted(
            name for name in subnets if name not in self._zones and self._needs_lookup(("subnet", name))
        ):
            try:
                for start in range(0, len(unknown), _MAX_FILTER_VALUES):
                    filters = [{"Name": "subnet-id", "Values": unknown[start : start + _MAX_FILTER_VALUES]}]
                    for subnet in self._pages("describe_subnets", "Subnets[]", Filters=filters):
                        self._zones[subnet["SubnetId"]] = subnet["AvailabilityZone"]
            except AWS_ERRORS as error:
                logger.warning("could not look up the zones of a fleet's subnets: %s", describe(error))
            self._lookups |= {("subnet", name): (time.monotonic(), LaunchSettings()) for name in unknown}
        return [self._zones[name] for name in subnets if name in self._zones]

    def instance_tags(self) -> dict[tuple[str, str], str]:
        """Returns the values of the stale and cordoned tags, by instance id and key."""
        filters = [
            {"Name": "resource-type", "Values": ["instance"]},
            {"Name": "key", "Values": [STALE_TAG, CORDONED_TAG]},
        ]
        with reading("read the instances' tags"):
            tags = self._pages("describe_tags", "Tags[]", Filters=filters)
            return {(tag["ResourceId"], tag["Key"]): tag.get("Value", "") for tag in tags}

    def mark_stale(self, instance_ids: Sequence[str], *, stale: bool) -> None:
        with writing(f"tag the instances {STALE_TAG}={stale}"):
            for start in range(0, len(instance_ids), _MAX_FILTER_VALUES):
                self._session.client("ec2").create_tags(
                    Resources=list(instance_ids[start : start + _MAX_FILTER_VALUES]),
                    Tags=[{"Key": STALE_TAG, "Value": str(stale)}],
                )

    def instance_type(self, name: str) -> InstanceType:
        """If the type cannot be looked up, it has no resources, and its group grows by one trial node."""
        if name not in self._types and self._needs_lookup(("type", name)):
            try:
                for entry in self._session.client("ec2").describe_instance_types(InstanceTypes=[name])["InstanceTypes"]:
                    self._types[name] = _to_instance_type(entry)
            except AWS_ERRORS as error:
                logger.warning("could not look up instance type %s: %s", name, describe(error))
            self._lookups["type", name] = time.monotonic(), LaunchSettings()
        return self._types.get(name) or InstanceType(name, labels=_type_labels(name))

    def launch_settings(self, template: Mapping[str, str] | None, configuration: str | None) -> LaunchSettings:
        key = ("launch", configuration or "", *(template or {}).values())
        if self._needs_lookup(key):
            found = LaunchSettings()
            try:
                found = self._read_launch_settings(template, configuration)
            except AWS_ERRORS as error:
                logger.warning("could not read a group's launch template or configuration: %s", describe(error))
            self._lookups[key] = time.monotonic(), found
        return self._lookups[key][1]

    def _read_launch_settings(self, template: Mapping[str, str] | None, configuration: str | None) -> LaunchSettings:
        entries = []
        if template:
            which = "LaunchTemplateId" if "LaunchTemplateId" in template else "LaunchTemplateName"
            reply = self._session.client("ec2").describe_launch_template_versions(
                **{which: template[which]}, Versions=[template.get("Version") or "$Default"]
            )
            entries = [version["LaunchTemplateData"] for version in reply["LaunchTemplateVersions"]]
        elif configuration:
            client = self._session.client("autoscaling")
            entries = client.describe_launch_configurations(LaunchConfigurationNames=[configuration])[
                "LaunchConfigurations"
            ]
        entry = entries[0] if entries else {}
        spot = bool(entry.get("SpotPrice")) or entry.get("InstanceMarketOptions", {}).get("MarketType") == "spot"
        return LaunchSettings(entry.get("InstanceType") or None, spot)

    def _describe(self, instance_ids: Collection[str], *conditions: Mapping[str, Any]) -> list[Any]:
        ids, found = sorted(instance_ids), []
        batch = _MAX_FILTER_VALUES - sum(len(condition["Values"]) for condition in conditions)
        with reading("describe the pool's instances"):
            for start in range(0, len(ids), batch):
                # A filter, because one purged id in InstanceIds fails the whole call.
                filters = [{"Name": "instance-id", "Values": ids[start : start + batch]}, *conditions]
                found += self._pages("describe_instances", "Reservations[].Instances[]", Filters=filters)
        return found

    def _needs_lookup(self, key: tuple[str, ...]) -> bool:
        return key not in self._lookups or time.monotonic() - self._lookups[key][0] > _LOOKUP_VALID_SECONDS

    def _pages(self, operation: str, items: str, **arguments: Any) -> list[Any]:
        pages = (
            self._session.client("ec2")
            .get_paginator(operation)
            .paginate(**arguments, PaginationConfig={"PageSize": 1000})
        )
        return [item for item in pages.search(items) if item is not None]


def _type_labels(name: str) -> dict[str, str]:
    return {"node.kubernetes.io/instance-type": name, "beta.kubernetes.io/instance-type": name}


def _to_instance_type(entry: Mapping[str, Any]) -> InstanceType:
    name = entry["InstanceType"]
    resources = {CPU: entry["VCpuInfo"]["DefaultVCpus"] * 1000, MEMORY: entry["MemoryInfo"]["SizeInMiB"] * 2**20}
    for gpu in entry.get("GpuInfo", {}).get("Gpus", ()):
        if resource := _GPUS.get(gpu.get("Manufacturer", "NVIDIA")):
            # A fractional GPU is listed with a count of 0 and advertised as 1.
            resources[resource] = resources.get(resource, 0) + max(gpu.get("Count", 0), 1)
    labels = _type_labels(name)
    for architecture in entry.get("ProcessorInfo", {}).get("SupportedArchitectures", ()):
        if architecture in _ARCHITECTURES:
            labels["kubernetes.io/arch"] = _ARCHITECTURES[architecture]
    return InstanceType(name, 1, resources, labels)
