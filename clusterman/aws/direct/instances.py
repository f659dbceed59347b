"""The instances of a pool's direct groups, found by their tags."""

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final, NamedTuple

from msgspec import structs

from clusterman.aws.descriptions import Description, tags_of, with_details
from clusterman.aws.direct import tags
from clusterman.aws.ec2 import (
    CORDONED_TAG,
    MAX_FILTER_VALUES,
    STALE_TAG,
    InstanceDetails,
    batches,
    details_of,
    ec2_items,
)
from clusterman.aws.session import ONCE, Session, code_of, reading, writing
from clusterman.core.groups import Instance, Lifecycle
from clusterman.core.offerings import Market
from clusterman.core.record import PoolId
from clusterman.errors import ActionError, ObservationError, SettlingError

# EC2 is eventually consistent: for this long, a read may not show our own launch or termination.
_LAG_SECONDS: Final = 300
_LIFECYCLES: Final = {
    "pending": Lifecycle.PENDING,
    "running": Lifecycle.RUNNING,
    "stopping": Lifecycle.ASIDE,
    "stopped": Lifecycle.ASIDE,
    "shutting-down": Lifecycle.TERMINATING,
}
_TERMINATED: Final = "terminated"
# A description is several kB of XML. So with this many instances, most reads ask only for what may have changed.
_MANY: Final = 100
_IN_FULL_SECONDS: Final = 900
_NOT_FOUND: Final = "InvalidInstanceID.NotFound"


class Owned(NamedTuple):
    group: str
    instance: Instance


class Instances:
    def __init__(self, session: Session, pool: PoolId, elapsed: Callable[[], float]) -> None:
        self._session, self._pool, self._elapsed = session, pool, elapsed
        self._lock = threading.Lock()
        self._listed: dict[str, Owned] | None = None
        self._listed_at = self._in_full_at = 0.0
        # Our recent changes by instance id, with their times.
        self._launched: dict[str, tuple[Owned, float]] = {}
        self._terminated: dict[str, float] = {}

    @property
    def ever_listed(self) -> bool:
        return self._listed is not None

    def read(self) -> None:
        """Lists the pool's instances. Raises botocore's errors."""
        started, earlier = self._elapsed(), self._listed or {}
        in_full = len(earlier) < _MANY or started - self._in_full_at >= _IN_FULL_SECONDS
        unchanged: dict[str, Owned] = {}
        if in_full:
            # Without the terminated ones, a new instance that has already ended would seem only to be late.
            states = [*_LIFECYCLES, _TERMINATED] if self._launched else _LIFECYCLES
            described = self._of_pool("instance-state-name", states)
        else:
            unchanged, described = self._read_changes(earlier)
        with self._lock:
            new = {name for name, (_, time) in self._launched.items() if started - time < _LAG_SECONDS}
        # A new one is listed even if terminated. Otherwise the planner would go on waiting for it to appear.
        listed = unchanged | {
            name: owned
            for name, entry in described.items()
            if (entry["State"]["Name"] != _TERMINATED or name in new) and (owned := self._owned(entry))
        }
        with self._lock:
            if self._listed is not None and started < self._listed_at:
                return  # a later read has finished first
            self._listed, self._listed_at = listed, started
            self._in_full_at = started if in_full else self._in_full_at
            self._terminated = {i: time for i, time in self._terminated.items() if started - time < _LAG_SECONDS}
            self._launched = {
                i: (listed.get(i, owned), time)
                for i, (owned, time) in self._launched.items()
                if (i in listed or i not in described) and started - time < _LAG_SECONDS
            }

    def by_group(self) -> dict[str, list[Instance]]:
        """Returns the last listing, corrected for our recent changes. Makes no call."""
        found: dict[str, list[Instance]] = {}
        with self._lock:
            known = {i: owned for i, (owned, _) in self._launched.items()} | (self._listed or {})
            for instance_id, (group, instance) in sorted(known.items()):
                terminated = instance_id in self._terminated
                found.setdefault(group, []).append(
                    structs.replace(instance, lifecycle=Lifecycle.TERMINATING) if terminated else instance
                )
        return found

    def add(self, group_id: str, instances: Iterable[Instance]) -> None:
        """Counts instances from the reply to a launch, which reads may not show yet."""
        with self._lock:
            for instance in instances:
                self._launched.setdefault(instance.id, (Owned(group_id, instance), self._elapsed()))

    def with_token(self, group_id: str, token: str) -> tuple[Instance, ...]:
        """Returns what a launch has started, terminated instances included. Raises ObservationError."""
        with reading(f"look for the instances of launch {token}"):
            found = filter(None, map(self._owned, self._of_pool(f"tag:{tags.TOKEN}", [token]).values()))
        return tuple(instance for group, instance in found if group == group_id and instance.launch_token == token)

    def terminate(self, group_id: str, instance_id: str) -> None:
        """TerminateInstances accepts any instance, so the owner is read first."""
        try:
            with reading(f"check that {instance_id} belongs to {group_id}"):
                described = self._describe(Filters=[{"Name": "instance-id", "Values": [instance_id]}])
        except ObservationError as error:
            raise ActionError(str(error)) from error
        recent = self._launched.get(instance_id)
        owned = self._owned(described[0]) if described else recent[0] if recent else None
        if owned is None or owned.group != group_id:
            raise ActionError(f"{instance_id} is not an instance of {group_id}, so it was not terminated")
        try:
            with writing(f"terminate {instance_id} of {group_id}"):
                self._session.client("ec2", ONCE).terminate_instances(InstanceIds=[instance_id])
        except ActionError as error:
            if code_of(error.__cause__) == _NOT_FOUND:
                raise SettlingError(f"{instance_id} is too new for EC2 to terminate it") from error
            raise
        with self._lock:
            self._terminated[instance_id] = self._elapsed()

    def _read_changes(self, earlier: Mapping[str, Owned]) -> tuple[dict[str, Owned], dict[str, Description]]:
        """Returns the instances that still run, with fresh tags, and descriptions of all the others."""
        filters = [
            {"Name": "resource-type", "Values": ["instance"]},
            {"Name": "key", "Values": [tags.POOL, STALE_TAG, CORDONED_TAG]},
        ]
        listed = ec2_items(self._session, "describe_tags", "Tags[]", Filters=filters, MaxResults=1000)
        values = {(tag["ResourceId"], tag["Key"]): tag.get("Value", "") for tag in listed}
        pool_tag = tags.POOL, tags.pool_tags(self._pool)[tags.POOL]
        tagged = {name for (name, key), value in values.items() if (key, value) == pool_tag}
        described = self._of_pool("instance-state-name", {*_LIFECYCLES, _TERMINATED} - {"running"})
        unchanged = {}
        for name in tagged & earlier.keys() - described.keys():
            group, instance = earlier[name]
            if instance.lifecycle is Lifecycle.RUNNING and instance.launched and instance.address:
                details = InstanceDetails(instance.launched, instance.address)
                unchanged[name] = Owned(
                    group, with_details(structs.replace(instance, protection=None), details, values)
                )
        for batch in batches(sorted({*tagged, *earlier} - {*unchanged, *described}), MAX_FILTER_VALUES - 2):
            described |= self._of_pool("instance-id", batch)
        return unchanged, described

    def _of_pool(self, name: str, values: Iterable[str]) -> dict[str, Description]:
        filters = [*tags.as_filters(tags.pool_tags(self._pool)), {"Name": name, "Values": sorted(values)}]
        return {entry["InstanceId"]: entry for entry in self._describe(Filters=filters, MaxResults=1000)}

    def _describe(self, **arguments: Any) -> list[Description]:
        return list(ec2_items(self._session, "describe_instances", "Reservations[].Instances[]", **arguments))

    def _owned(self, entry: Description) -> Owned | None:
        own_tags = tags_of(entry)
        group = tags.group_of(own_tags, self._pool)
        return Owned(group, _to_instance(entry, own_tags)) if group else None


def _to_instance(entry: Description, own_tags: Mapping[str, str]) -> Instance:
    instance = Instance(
        id=entry["InstanceId"],
        lifecycle=_LIFECYCLES.get(entry["State"]["Name"], Lifecycle.TERMINATING),
        type=entry["InstanceType"],
        zone=entry["Placement"]["AvailabilityZone"],
        market=Market.SPOT if entry.get("InstanceLifecycle") == "spot" else Market.ON_DEMAND,
        reserved=bool(entry.get("CapacityReservationId")),
        launch_token=own_tags.get(tags.TOKEN),
    )
    marks = {(instance.id, key): own_tags[key] for key in (STALE_TAG, CORDONED_TAG) if key in own_tags}
    return with_details(instance, details_of(entry), marks)
