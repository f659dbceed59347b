"""Looks up what a group's description only names: instance types, launch templates, images, subnets and zones.

Each `load_` method reads what is missing or old in a few batched calls, and returns a doubt if that fails. The other
methods answer from the cache, which keeps the last known values.
"""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Final, TypeVar

from botocore.exceptions import ClientError

from clusterman.aws.ec2 import MAX_FILTER_VALUES, batches, ec2_items
from clusterman.aws.instance_types import TypeFacts, to_type_facts, type_labels
from clusterman.aws.launch_templates import LaunchSettings, LaunchSource, read_launch_settings
from clusterman.aws.reads import Reads
from clusterman.aws.session import Session, code_of
from clusterman.core.groups import InstanceType
from clusterman.core.resources import CPU, MEMORY

_K = TypeVar("_K")
_RETRY_SECONDS: Final = 600  # for what AWS did not have
_ALIAS_SECONDS: Final = 60  # for $Latest, $Default and images in parameters
_MAX_TYPES: Final = 100
_GIB_PER_VCPU: Final = {"c": 2, "r": 8}  # by the first letter of the family; most others have 4


class Lookups:
    def __init__(self, session: Session, reads: Reads, elapsed: Callable[[], float]) -> None:
        self._session, self._reads, self._elapsed = session, reads, elapsed
        self._types: dict[str, TypeFacts] = {}
        self._settings: dict[LaunchSource | None, tuple[LaunchSettings, float]] = {}  # with the time of the read
        self._zones: dict[str, str] = {}  # by subnet
        self._systems: dict[str, str] = {}  # by image
        self.zone_ids: dict[str, str] = {}
        self._asked_at: dict[object, float] = {}  # by type name, launch source, subnet, image or zone

    def type_facts(self, name: str) -> TypeFacts:
        """If the type is not known, it has no resources, and its group grows by one trial node."""
        return self._types.get(name) or TypeFacts(InstanceType(name, labels=type_labels(name)))

    def instance_type(self, name: str) -> InstanceType:
        return self.type_facts(name).kind

    def weight_in(self, unit: str | None, name: str) -> int | None:
        """Returns None unless capacity is counted in vCPUs or MiB."""
        if unit not in ("vcpu", "memory-mib") or not name:
            return None
        resources = self.instance_type(name).resources or _estimated_resources(name)
        return max(resources[CPU] // 1000 if unit == "vcpu" else resources[MEMORY] // 2**20, 1)

    def launch_settings(self, source: LaunchSource | None) -> LaunchSettings:
        return self._settings[source][0] if source in self._settings else LaunchSettings()

    def settings_age(self, source: LaunchSource | None) -> float:
        """Returns for how many seconds the settings may have changed unseen."""
        return self._elapsed() - self._settings[source][1] if source and self._can_change(source) else 0

    def zones_of(self, subnets: Collection[str]) -> list[str]:
        return [self._zones[name] for name in subnets if name in self._zones]

    def system_of(self, image: str) -> str | None:
        """Returns the operating system as Kubernetes names it."""
        return self._systems.get(image)

    def load_types(self, names: Iterable[str | None]) -> str | None:
        unknown = {name for name in names if name and name not in self._types}
        return self._load("look up the instance types", sorted(unknown), self._read_types)

    def load_launch_settings(self, sources: Iterable[LaunchSource | None], *, needed: bool = True) -> str | None:
        """Settings that are not `needed` cause no doubt, and are not asked for again at once after a failure."""
        due = {each for each in sources if each and (each not in self._settings or self._can_change(each))}
        what = "read the launch templates"
        return self._load(what, sorted(due), self._read_settings, _ALIAS_SECONDS, needed=needed)

    def load_zones(self, subnets: Iterable[str]) -> str | None:
        unknown = {name for name in subnets if name not in self._zones}
        return self._load("look up the zones of a fleet's subnets", sorted(unknown), self._read_zones)

    def load_label_sources(self, images: Iterable[str], zones: Iterable[str]) -> None:
        """They only add labels to a predicted node, so a failure is no doubt."""
        unknown = sorted({image for image in images if image and image not in self._systems})
        self._load("look up the images", unknown, self._read_images, needed=False)
        self._load("look up the zone ids", sorted({*zones} - self.zone_ids.keys()), self._read_zone_ids, needed=False)

    def _can_change(self, source: LaunchSource) -> bool:
        if source not in self._settings:
            return False
        settings = self._settings[source][0]
        return source.version.startswith("$") or settings.follows_parameter or not settings.template

    def _load(
        self,
        what: str,
        keys: list[_K],
        read: Callable[[list[_K]], None],
        seconds: float = _RETRY_SECONDS,
        *,
        needed: bool = True,
    ) -> str | None:
        now = self._elapsed()
        due = [key for key in keys if now - self._asked_at.get(key, -math.inf) > seconds]
        if not due:
            return None
        asked: dict[object, float] = dict.fromkeys(due, now)

        def load() -> None:
            read(due)
            self._asked_at.update(asked)

        doubt = self._reads.doubt_after(what, load)
        if needed:
            return doubt
        self._asked_at.update(asked)
        return None

    def _read_types(self, names: Sequence[str]) -> None:
        for batch in batches(names, _MAX_TYPES):
            try:
                for entry in ec2_items(
                    self._session, "describe_instance_types", "InstanceTypes[]", InstanceTypes=batch
                ):
                    self._types[entry["InstanceType"]] = to_type_facts(entry)
            except ClientError as error:
                if not code_of(error).startswith("InvalidInstanceType"):
                    raise
                # One type that the region does not have fails the whole call.
                if middle := len(batch) // 2:
                    self._read_types(batch[:middle])
                    self._read_types(batch[middle:])

    def _read_zones(self, subnets: Sequence[str]) -> None:
        for batch in batches(subnets, MAX_FILTER_VALUES):
            filters = [{"Name": "subnet-id", "Values": batch}]
            for subnet in ec2_items(self._session, "describe_subnets", "Subnets[]", Filters=filters):
                self._zones[subnet["SubnetId"]] = subnet["AvailabilityZone"]

    def _read_settings(self, sources: Sequence[LaunchSource]) -> None:
        started = self._elapsed()
        for source, settings in read_launch_settings(self._session, sources):
            self._settings[source] = settings, started

    def _read_images(self, images: Sequence[str]) -> None:
        for batch in batches(images, MAX_FILTER_VALUES):
            # A filter, because one deregistered image in ImageIds fails the whole call.
            filters = [{"Name": "image-id", "Values": batch}]
            for image in self._session.client("ec2").describe_images(Filters=filters, IncludeDeprecated=True)["Images"]:
                self._systems[image["ImageId"]] = (
                    "windows" if image.get("Platform", "").lower() == "windows" else "linux"
                )

    def _read_zone_ids(self, _: Sequence[str]) -> None:
        listed = self._session.client("ec2").describe_availability_zones()["AvailabilityZones"]
        self.zone_ids = {zone["ZoneName"]: zone["ZoneId"] for zone in listed}


def _estimated_resources(name: str) -> dict[str, int]:
    """Estimates a type's size from its name. A weight of 1 would make its group seem to be almost empty."""
    size = name.rpartition(".")[2]
    vcpus = 96 if size == "metal" else 2
    if match := re.search(r"(\d*)xl", size):
        vcpus = 4 * int(match[1] or 1)
    return {CPU: vcpus * 1000, MEMORY: vcpus * _GIB_PER_VCPU.get(name[0], 4) * 2**30}
