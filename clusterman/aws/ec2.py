"""Facts about instances. If one cannot be read, the last known value is used, with a doubt."""

import functools
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Final

from msgspec import Struct

from clusterman.aws.reads import Reads, joined
from clusterman.aws.session import Session, is_denial, is_throttle, writing
from clusterman.errors import ObservationError

STALE_TAG: Final = "clusterman:is_stale"
CORDONED_TAG: Final = "is_cordoned"
MAX_FILTER_VALUES: Final = 200
_SECONDS_PER_INSTANCE: Final = 0.02  # a long list of instances takes longer to describe
_DESCRIBE: Final = "describe the pool's instances"

InstanceTags = Mapping[tuple[str, str], str]  # the values of the stale and cordoned tags, by instance id and key


class InstanceDetails(Struct, frozen=True):
    time: float
    address: str | None
    zone: str = ""
    subnet: str = ""
    spot: bool = False
    image: str = ""
    template: str = ""  # as in Instance


class InstanceFacts(Struct, frozen=True):
    details: Mapping[str, InstanceDetails] = {}  # lacks the instances that EC2 cannot describe yet
    tags: InstanceTags = {}
    doubt: str | None = None


class Ec2:
    def __init__(self, session: Session, reads: Reads) -> None:
        self._session, self._reads = session, reads
        self._lock = threading.Lock()
        self._details: dict[str, InstanceDetails] = {}
        self._tags: InstanceTags = {}
        self._in_state: dict[Sequence[str], set[str]] = {}

    def facts(self, zones: Mapping[str, str], *, forget_others: bool) -> InstanceFacts:
        """`zones` holds each instance's zone by its id, or "" if the zone is not known."""
        with self._lock:
            if forget_others:
                self._details = {i: details for i, details in self._details.items() if i in zones}
            # An instance gets its address shortly after its launch. Nothing changes after that.
            new = sorted(i for i in zones if i not in self._details or not self._details[i].address)
        doubt = self._load_details(new, zones)
        with self._lock:
            details = {i: self._details[i] for i in zones if i in self._details}
        if not zones:
            return InstanceFacts()
        try:
            return InstanceFacts(details, self._reads.run("read the instances' tags", self._read_tags), doubt)
        except ObservationError as error:
            return InstanceFacts(details, self._tags, joined(doubt, str(error)))

    def in_states(
        self, instance_ids: Collection[str], states: tuple[str, ...], *, forget_others: bool
    ) -> tuple[set[str], str | None]:
        """Returns the instances that are in one of the states, and a doubt if that is only the last known answer."""
        known = self._in_state.get(states, set())
        try:
            found = self.read_states(instance_ids, states)
        except ObservationError as error:
            return known.intersection(instance_ids), str(error)
        self._in_state[states] = found if forget_others else known.difference(instance_ids) | found
        return found, None

    def read_states(self, instance_ids: Collection[str], states: Sequence[str]) -> set[str]:
        """Returns the instances that are in one of the states, or raises ObservationError."""
        found: set[str] = set()
        for batch in batches(sorted(instance_ids), MAX_FILTER_VALUES - len(states)):
            filters = [{"Name": "instance-id", "Values": batch}, {"Name": "instance-state-name", "Values": states}]
            found.update(self._describe(_DESCRIBE, len(batch), Filters=filters, MaxResults=1000))
        return found

    def _load_details(self, instance_ids: Sequence[str], zones: Mapping[str, str]) -> str | None:
        try:
            for batch in batches(instance_ids, MAX_FILTER_VALUES):
                # A filter, because one purged id in InstanceIds fails the whole call.
                filters = [{"Name": "instance-id", "Values": batch}]
                self._describe(_DESCRIBE, len(batch), Filters=filters, MaxResults=1000)
        except ObservationError as error:
            if is_throttle(error.__cause__) or is_denial(error.__cause__):
                return str(error)
            return None if self._load_by_zone(instance_ids, zones) else str(error)
        return None

    def _load_by_zone(self, instance_ids: Sequence[str], zones: Mapping[str, str]) -> bool:
        """In a zone outage, EC2 answers only calls that name instances in the other zones. Returns whether all did."""
        complete = True
        for zone in sorted({zones[i] for i in instance_ids}):
            try:
                for batch in batches([i for i in instance_ids if zones[i] == zone], MAX_FILTER_VALUES):
                    self._describe(f"{_DESCRIBE} in {zone or 'unknown zones'}", len(batch), InstanceIds=batch)
            except ObservationError:
                complete = False
        return complete

    def _describe(self, what: str, count: int, **arguments: Any) -> Collection[str]:
        """Caches the details of the instances that match, and returns their ids."""
        read = functools.partial(self._read_details, arguments)
        return self._reads.run(what, read, extra_seconds=count * _SECONDS_PER_INSTANCE)

    def _read_details(self, arguments: Mapping[str, Any]) -> Collection[str]:
        found = {
            instance["InstanceId"]: details_of(instance)
            for instance in ec2_items(self._session, "describe_instances", "Reservations[].Instances[]", **arguments)
        }
        with self._lock:
            self._details |= found
        return found.keys()

    def _read_tags(self) -> InstanceTags:
        tags = self._tags = self._session.batcher.read("instance tags", (), lambda _: self._list_tags())
        return tags

    def _list_tags(self) -> InstanceTags:
        filters = [
            {"Name": "resource-type", "Values": ["instance"]},
            {"Name": "key", "Values": [STALE_TAG, CORDONED_TAG]},
        ]
        listed = ec2_items(self._session, "describe_tags", "Tags[]", Filters=filters, MaxResults=1000)
        return {(tag["ResourceId"], tag["Key"]): tag.get("Value", "") for tag in listed}


def details_of(instance: Mapping[str, Any]) -> InstanceDetails:
    """`instance` is an item of DescribeInstances."""
    tags = {tag["Key"]: tag.get("Value") for tag in instance.get("Tags", ())}
    return InstanceDetails(
        instance["LaunchTime"].timestamp(),
        instance.get("PrivateIpAddress"),
        instance.get("Placement", {}).get("AvailabilityZone", ""),
        instance.get("SubnetId", ""),
        instance.get("InstanceLifecycle") == "spot",
        instance.get("ImageId", ""),
        template_version(tags.get("aws:ec2launchtemplate:id"), tags.get("aws:ec2launchtemplate:version")),
    )


def template_version(template_id: str | None, version: object) -> str:
    """Returns "" unless both are known. An alias such as $Latest does not say which version was used."""
    return f"{template_id} version {version}" if template_id and str(version).isdigit() else ""


def mark_stale(session: Session, instance_ids: Sequence[str], *, stale: bool) -> None:
    with writing(f"tag the instances {STALE_TAG}={stale}"):
        for batch in batches(instance_ids, MAX_FILTER_VALUES):
            session.client("ec2").create_tags(Resources=batch, Tags=[{"Key": STALE_TAG, "Value": str(stale)}])


def ec2_items(session: Session, operation: str, path: str, **arguments: Any) -> Iterator[Any]:
    pages = session.client("ec2").get_paginator(operation).paginate(**arguments)
    return (item for item in pages.search(path) if item is not None)


def batches(names: Sequence[str], size: int) -> Iterator[list[str]]:
    return (list(names[start : start + size]) for start in range(0, len(names), size))
