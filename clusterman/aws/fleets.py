"""A pool's Spot Fleets, or its EC2 Fleets."""

import itertools
import logging
import threading
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, Final, TypeVar

from botocore.exceptions import ClientError
from msgspec import structs

from clusterman.aws.descriptions import is_selected
from clusterman.aws.ec2 import Ec2
from clusterman.aws.fleet_apis import Fleet, FleetApi
from clusterman.aws.fleet_descriptions import fleet_to_group
from clusterman.aws.fleet_files import FleetFiles
from clusterman.aws.fleet_target import FleetTarget
from clusterman.aws.prices import Prices
from clusterman.aws.session import AWS_ERRORS, ONCE, Session, code_of, describe, reading, writing
from clusterman.core.discovery import GroupSelector
from clusterman.core.groups import Group, LaunchFailure
from clusterman.core.record import PoolId
from clusterman.core.wording import duration
from clusterman.errors import ActionError, ObservationError, SettlingError, UnconfirmedError

logger = logging.getLogger(__name__)

_T = TypeVar("_T")
_STUCK_SECONDS: Final = 600
_HISTORY_SECONDS: Final = 900
_STILL_LISTED_SECONDS: Final = 3600
_FAILURES: Final = ("error", "service-error", "fleetProgressHalted")


class Fleets:
    def __init__(
        self,
        api: FleetApi,
        session: Session,
        pool: PoolId,
        selectors: Sequence[GroupSelector],
        prices: Prices,
        now: Callable[[], float] = time.time,
    ) -> None:
        self._api, self._session, self._pool, self._selectors = api, session, pool, selectors
        self._prices, self._now, self._ec2 = prices, now, Ec2(session)
        self._files = {s.s3: FleetFiles(session, *s.s3, pool.pool) for s in selectors if s.s3}
        self._priorities: dict[str, int] = {}
        self._missing: set[str] = set()
        self._lock = threading.Lock()  # never held during an AWS call
        self._targets: dict[str, FleetTarget] = {}
        self._terminated: dict[str, float] = {}
        # Reads run alongside writes and other reads. A read that started earlier must not overwrite newer data.
        self._sequence = itertools.count()
        self._latest_sequence: dict[str, int] = {}

    def groups(self) -> tuple[Group, ...]:
        listed = {fleet.id: fleet for fleet in self._read(None)}
        priorities: dict[str, int] = {}
        for selector in self._selectors:
            for fleet in self._select(selector, listed):
                if not fleet.ended:
                    priorities.setdefault(fleet.id, selector.priority)
        self._priorities = priorities
        with self._lock:
            for fleet_id in self._targets.keys() - listed.keys():
                del self._targets[fleet_id], self._latest_sequence[fleet_id]
        return self._complete([listed[fleet_id] for fleet_id in sorted(priorities)], whole_pool=True)

    def group(self, group_id: str) -> Group:
        return self._read_group(group_id, ObservationError)[1]

    def set_desired(self, group_id: str, desired: int) -> None:
        fleet, group = self._read_group(group_id, ActionError)
        if cause := (group.cannot_launch if desired > group.desired or not fleet.maintained else group.cannot_shrink):
            raise ActionError(f"could not set the target capacity of {group_id} to {desired}: {cause}")
        if desired < group.min_size:
            raise ActionError(f"the target capacity of {group_id} cannot go below its fixed part of {group.min_size}")
        # The new target is absolute, so it cancels any credit.
        self._modify(fleet, lambda target: (desired, -target.credit))

    def shield(self, group_id: str, instance_ids: Sequence[str], *, shielded: bool) -> None:
        if not shielded:
            raise ActionError(f"{group_id} is a fleet, so its scale-in protection cannot be removed")

    def terminate(self, group_id: str, instance_id: str, *, decrement: bool) -> None:
        fleet, group = self._read_group(group_id, ActionError)
        instance = next((instance for instance in group.alive if instance.id == instance_id), None)
        if instance is None:
            raise ActionError(f"could not terminate {instance_id}: it is not running in {group_id}")
        weight = instance.weight if decrement and fleet.maintained else 0
        if weight:
            self._lower_target_for(fleet, group, instance_id, weight)
        try:
            with writing(f"terminate {instance_id} of {group_id}"):
                self._client.terminate_instances(InstanceIds=[instance_id])
        except UnconfirmedError:
            # If it still runs, it now counts as surplus, and is later removed without lowering the target again.
            self._spend(group_id, instance_id, weight)
            raise
        self._spend(group_id, instance_id, weight)
        with self._lock:
            now = self._now()
            self._terminated = {i: at for i, at in self._terminated.items() if now - at < _STILL_LISTED_SECONDS}
            self._terminated[instance_id] = now

    @property
    def _client(self) -> Any:
        return self._session.client("ec2")

    def _lower_target_for(self, fleet: Fleet, group: Group, instance_id: str, weight: int) -> None:
        """Returns only if the target has been lowered for this weight, and that has taken effect."""
        if cause := group.cannot_shrink:
            raise ActionError(f"could not lower the target capacity of {fleet.id}: {cause}")
        if group.desired - weight < group.min_size:
            raise ActionError(f"terminating {instance_id} would take {fleet.id} below a target of {group.min_size}")

        def lower(target: FleetTarget) -> tuple[int, int]:
            lowered = max(target.reported - wanted, fleet.floor)
            return lowered, target.reported - lowered

        with self._lock:
            target = self._target_of(fleet)
            wanted = target.wait_to_terminate(instance_id, weight, self._now())
        if target.spendable < weight:
            self._modify(fleet, lower)
            try:
                self._read(fleet.id)
            except ObservationError as error:
                raise SettlingError(str(error)) from error
        if target.spendable < weight:
            raise SettlingError(f"the lower target capacity of {fleet.id} has not taken effect yet")

    def _target_of(self, fleet: Fleet) -> FleetTarget:
        if fleet.id not in self._targets:
            raise ActionError(f"{fleet.id} is no longer listed")
        return self._targets[fleet.id]

    def _spend(self, fleet_id: str, instance_id: str, weight: int) -> None:
        with self._lock:
            if target := self._targets.get(fleet_id):
                target.spend(instance_id, weight)

    def _modify(self, fleet: Fleet, choose: Callable[[FleetTarget], tuple[int, int]]) -> None:
        """`choose` returns the new target and the change in credit."""
        with self._lock:
            target = self._target_of(fleet)
            if target.settling:
                raise SettlingError(f"{fleet.id} is still being modified")
            capacity, credit = choose(target)
            target.requested(capacity, self._now(), credit=credit)
            self._latest_sequence[fleet.id] = next(self._sequence)
        what = f"set the target capacity of {fleet.id} to {capacity}"
        try:
            # No SDK retry: a late second copy could undo a change made in between.
            with writing(what):
                accepted = self._api.modify(self._session.client("ec2", ONCE), fleet, capacity)
            if not accepted:
                raise ActionError(f"could not {what}: AWS declined")
        except UnconfirmedError as error:
            if credit > 0:
                # Nothing has been terminated yet. The next read shows whether the target was lowered.
                raise SettlingError(str(error)) from error
            raise
        except ActionError as error:
            with self._lock:
                target.answered(accepted=False)
            if isinstance(error.__cause__, ClientError) and code_of(error.__cause__) == "FleetNotInModifiableState":
                raise SettlingError(str(error)) from error
            raise
        with self._lock:
            target.answered(accepted=True)

    def _select(self, selector: GroupSelector, listed: dict[str, Fleet]) -> list[Fleet]:
        if selector.s3:
            # A file can still name a fleet that no longer exists.
            return [listed[fleet_id] for fleet_id in self._files[selector.s3].fleet_ids() if fleet_id in listed]
        if not selector.names:
            return [f for f in listed.values() if any(is_selected(tags, selector, self._pool) for tags in f.tag_sets)]
        for fleet_id in sorted(set(selector.names) - listed.keys()):
            # Instant fleets are listed only by id.
            listed |= {fleet.id: fleet for fleet in self._read(fleet_id)}
            if fleet_id not in listed and fleet_id not in self._missing:
                self._missing.add(fleet_id)
                logger.warning(
                    "there is no %s %s; correct it in resource_groups, or remove it", self._api.noun, fleet_id
                )
        return [listed[fleet_id] for fleet_id in selector.names if fleet_id in listed]

    def _read(self, fleet_id: str | None) -> list[Fleet]:
        with self._lock:
            sequence = next(self._sequence)
        with reading(f"describe {fleet_id}" if fleet_id else f"list the {self._api.noun}s"):
            fleets = _unless_not_found(lambda: self._api.fleets(self._client, fleet_id)) or []
        with self._lock:
            now = self._now()
            for fleet in fleets:
                if fleet.id not in self._targets:
                    self._targets[fleet.id] = FleetTarget(fleet.target, fleet.modifying, now)
                elif sequence > self._latest_sequence[fleet.id]:
                    self._targets[fleet.id].observe(fleet.target, fleet.modifying, now)
                self._latest_sequence[fleet.id] = max(sequence, self._latest_sequence.get(fleet.id, sequence))
        return fleets

    def _read_group(self, fleet_id: str, failure: type[ObservationError | ActionError]) -> tuple[Fleet, Group]:
        try:
            fleets = self._read(fleet_id)
            groups = self._complete(fleets, whole_pool=False)
        except ObservationError as error:
            raise failure(str(error)) from error
        if not groups:
            raise failure(f"there is no {self._api.noun} {fleet_id} in {self._client.meta.region_name}")
        return fleets[0], groups[0]

    def _complete(self, fleets: list[Fleet], *, whole_pool: bool) -> tuple[Group, ...]:
        listed = {fleet.id: members for fleet in fleets if (members := self._members(fleet)) is not None}
        ids = {instance_id for members in listed.values() for instance_id in members} - self._terminated.keys()
        # AWS refreshes a fleet's instance list only periodically, so it can include terminated instances.
        ids -= self._ec2.in_states(ids, ("shutting-down", "terminated", "stopping", "stopped"))
        details = self._ec2.details(ids, forget_others=whole_pool)
        instance_tags = self._ec2.instance_tags() if ids else {}
        self._ec2.zones_of({subnet for fleet in fleets for option in fleet.options for subnet in option.subnets})
        described = []
        for fleet in fleets:
            if fleet.id in listed:
                members = {instance_id: name for instance_id, name in listed[fleet.id].items() if instance_id in ids}
                group, purchase = fleet_to_group(fleet, members, self._ec2, details, instance_tags)
                if fleet.maintained and not group.cannot_launch:
                    group = self._with_target(group)
                if whole_pool and group.fulfilled < group.desired and not group.settling:
                    group = structs.replace(group, launch_failure=self._launch_failure(fleet))
                described.append((structs.replace(group, priority=self._priorities.get(fleet.id, 0)), purchase))
        return self._prices.priced(described, refresh=whole_pool)

    def _members(self, fleet: Fleet) -> dict[str, str] | None:
        if fleet.ended:
            return {}
        if fleet.type == "instant":
            # Its description lists every instance that it launched, even terminated ones.
            return {i: fleet.launched[i] for i in sorted(self._ec2.in_states(fleet.launched, ("pending", "running")))}
        with reading(f"list the instances of {fleet.id}"):
            return _unless_not_found(lambda: self._api.instances(self._client, fleet.id))

    def _with_target(self, group: Group) -> Group:
        with self._lock:
            if (target := self._targets.get(group.id)) is None:
                return group
            desired, settling, since = target.desired, target.settling, target.modifying_since
        stuck = None
        if since is not None and (waited := self._now() - since) >= _STUCK_SECONDS:
            stuck = f"{group.id} has been in the state modifying for {duration(waited)}"
        return structs.replace(group, desired=desired, settling=settling, cannot_launch=stuck, cannot_shrink=stuck)

    def _launch_failure(self, fleet: Fleet) -> LaunchFailure | None:
        """Returns the fleet's latest failure, unless it has launched an instance since then."""
        if fleet.activity not in ("error", "pending_fulfillment"):
            return None
        now, failing = self._now(), fleet.activity == "error"
        try:
            records = self._api.history(self._client, fleet.id, datetime.fromtimestamp(now - _HISTORY_SECONDS, UTC))
        except AWS_ERRORS as error:
            logger.warning("could not read the history of %s: %s", fleet.id, describe(error))
            records = []
        for record in sorted(records, key=lambda record: record["Timestamp"], reverse=True):
            event = record.get("EventInformation", {})
            what = event.get("EventSubType", "")
            if what == "launched" and not failing:
                return None
            if record.get("EventType") in _FAILURES or what in _FAILURES:
                message = ": ".join(filter(None, (what, event.get("EventDescription"))))
                return LaunchFailure(now if failing else record["Timestamp"].timestamp(), message[:300])
        return LaunchFailure(now, f"the activity status of {fleet.id} is error; see its history") if failing else None


def _unless_not_found(read: Callable[[], _T]) -> _T | None:
    try:
        return read()
    except ClientError as error:
        if code_of(error).endswith("Id.NotFound"):
            return None
        raise
