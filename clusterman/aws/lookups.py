"""Looks up what a group's description only names: instance types, launch templates and subnets.

Each `load_` method reads what is missing or old in a few batched calls, and returns a doubt if that fails. The other
methods answer from the cache, which keeps the last known values.
"""

import contextlib
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple, TypeVar

from botocore.exceptions import ClientError
from msgspec import Struct

from clusterman.aws.ec2 import MAX_FILTER_VALUES, batches, ec2_items
from clusterman.aws.instance_types import to_type_facts, type_labels
from clusterman.aws.reads import Reads
from clusterman.aws.session import Session, code_of
from clusterman.core.groups import InstanceType
from clusterman.core.resources import CPU, MEMORY

_K = TypeVar("_K")
_VALID_SECONDS: Final = 600
_MAX_TYPES: Final = 100
_MAX_CONFIGURATIONS: Final = 50
# With more templates than this, it is cheaper to list the latest and default versions of the whole account.
_FEW_TEMPLATES: Final = 3
_MAX_LISTED_VERSIONS: Final = 1000
_GIB_PER_VCPU: Final = {"c": 2, "r": 8}  # by the first letter of the family; most others have 4


class LaunchSource(NamedTuple):
    """A version of a launch template, or a launch configuration."""

    key: str  # the API's name for the identifier
    name: str
    version: str = ""


class LaunchSettings(Struct, frozen=True):
    """The instance type and purchase option in a launch template or launch configuration."""

    type: str | None = None
    spot: bool = False


def launch_source(template: Mapping[str, str] | None, configuration: str | None = None) -> LaunchSource | None:
    if template:
        key = "LaunchTemplateId" if "LaunchTemplateId" in template else "LaunchTemplateName"
        return LaunchSource(key, template[key], template.get("Version") or "$Default")
    return LaunchSource("LaunchConfigurationName", configuration) if configuration else None


class Lookups:
    def __init__(self, session: Session, reads: Reads, elapsed: Callable[[], float]) -> None:
        self._session, self._reads, self._elapsed = session, reads, elapsed
        self._types: dict[str, InstanceType] = {}
        self._settings: dict[LaunchSource | None, LaunchSettings] = {}
        self._zones: dict[str, str] = {}
        self._read_at: dict[object, float] = {}  # by type name, launch source or subnet id

    def instance_type(self, name: str) -> InstanceType:
        """If the type is not known, it has no resources, and its group grows by one trial node."""
        return self._types.get(name) or InstanceType(name, labels=type_labels(name))

    def weight_in(self, unit: str | None, name: str) -> int | None:
        """Returns None unless capacity is counted in vCPUs or MiB."""
        if unit not in ("vcpu", "memory-mib") or not name:
            return None
        resources = self.instance_type(name).resources or _estimated_resources(name)
        return max(resources[CPU] // 1000 if unit == "vcpu" else resources[MEMORY] // 2**20, 1)

    def launch_settings(self, source: LaunchSource | None) -> LaunchSettings:
        return self._settings.get(source, LaunchSettings())

    def zones_of(self, subnets: Collection[str]) -> list[str]:
        return [self._zones[name] for name in subnets if name in self._zones]

    def load_types(self, names: Iterable[str | None]) -> str | None:
        unknown = {name for name in names if name and name not in self._types}
        return self._load("look up the instance types", sorted(unknown), self._read_types)

    def load_launch_settings(self, sources: Iterable[LaunchSource | None]) -> str | None:
        return self._load("read the launch templates", sorted(set(filter(None, sources))), self._read_settings)

    def load_zones(self, subnets: Iterable[str]) -> str | None:
        unknown = {name for name in subnets if name not in self._zones}
        return self._load("look up the zones of a fleet's subnets", sorted(unknown), self._read_zones)

    def _load(self, what: str, keys: list[_K], read: Callable[[list[_K]], None]) -> str | None:
        now = self._elapsed()
        due = [key for key in keys if now - self._read_at.get(key, -math.inf) > _VALID_SECONDS]

        def load() -> None:
            read(due)
            self._read_at.update(dict.fromkeys(due, now))

        return self._reads.doubt_after(what, load) if due else None

    def _read_types(self, names: Sequence[str]) -> None:
        for batch in batches(names, _MAX_TYPES):
            try:
                for entry in ec2_items(
                    self._session, "describe_instance_types", "InstanceTypes[]", InstanceTypes=batch
                ):
                    self._types[entry["InstanceType"]] = to_type_facts(entry).kind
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
        for batch in batches([source.name for source in sources if not source.version], _MAX_CONFIGURATIONS):
            reply = self._session.client("autoscaling").describe_launch_configurations(LaunchConfigurationNames=batch)
            for entry in reply["LaunchConfigurations"]:
                self._settings[launch_source(None, entry["LaunchConfigurationName"])] = _to_settings(entry)
        templates = [source for source in sources if source.version]
        listed: dict[LaunchSource, LaunchSettings] = {}
        if len(templates) > _FEW_TEMPLATES:
            with contextlib.suppress(ClientError):  # they are then read one by one
                listed = dict(self._list_template_versions())
        for source in templates:
            self._settings[source] = listed.get(source) or self._read_template(source)

    def _list_template_versions(self) -> Iterator[tuple[LaunchSource, LaunchSettings]]:
        for alias in ("$Latest", "$Default"):
            limits = {"PageSize": 200, "MaxItems": _MAX_LISTED_VERSIONS}
            for entry in self._template_versions(Versions=[alias], PaginationConfig=limits):
                for key in ("LaunchTemplateId", "LaunchTemplateName"):
                    for version in (alias, str(entry["VersionNumber"])):
                        yield LaunchSource(key, entry[key], version), _to_settings(entry["LaunchTemplateData"])

    def _read_template(self, source: LaunchSource) -> LaunchSettings:
        try:
            for entry in self._template_versions(**{source.key: source.name}, Versions=[source.version]):
                return _to_settings(entry["LaunchTemplateData"])
        except ClientError as error:
            if "NotFound" not in code_of(error):  # a deleted template is an answer, and not a failed read
                raise
        return LaunchSettings()

    def _template_versions(self, **arguments: Any) -> Iterator[Any]:
        return ec2_items(self._session, "describe_launch_template_versions", "LaunchTemplateVersions[]", **arguments)


def _to_settings(entry: Mapping[str, Any]) -> LaunchSettings:
    spot = bool(entry.get("SpotPrice")) or entry.get("InstanceMarketOptions", {}).get("MarketType") == "spot"
    return LaunchSettings(entry.get("InstanceType") or None, spot)


def _estimated_resources(name: str) -> dict[str, int]:
    """Estimates a type's size from its name. A weight of 1 would make its group seem to be almost empty."""
    size = name.rpartition(".")[2]
    vcpus = 96 if size == "metal" else 2
    if match := re.search(r"(\d*)xl", size):
        vcpus = 4 * int(match[1] or 1)
    return {CPU: vcpus * 1000, MEMORY: vcpus * _GIB_PER_VCPU.get(name[0], 4) * 2**30}
