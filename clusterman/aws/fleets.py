"""A pool's Spot Fleets, or its EC2 Fleets."""

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, Final, TypeVar

from botocore.exceptions import ClientError
from msgspec import structs

from clusterman.aws.context import CloudContext
from clusterman.aws.ec2 import Ec2
from clusterman.aws.fleet_apis import Fleet, FleetApi
from clusterman.aws.fleet_descriptions import fleet_to_group, load_lookups
from clusterman.aws.fleet_selection import FleetSelection
from clusterman.aws.fleet_target import FleetTarget
from clusterman.aws.launch_failures import LaunchFailures, failure_in_history
from clusterman.aws.listing import Listing, checked_for_removal, with_failed_reads
from clusterman.aws.next_node import with_location
from clusterman.aws.reads import joined
from clusterman.aws.session import ONCE, code_of, reading, writing
from clusterman.core.discovery import GroupSelector
from clusterman.core.groups import Group, LaunchFailure
from clusterman.core.wording import duration
from clusterman.errors import ActionError, ObservationError, SettlingError, UnconfirmedError

_T = TypeVar("_T")
_STUCK_SECONDS: Final = 600
_HISTORY_SECONDS: Final = 900
_STILL_LISTED_SECONDS: Final = 3600
# If the calls before a termination take longer than this, the caller's last check of the node is too old.
_CHECK_VALID_SECONDS: Final = 10
_GONE: Final = ("shutting-down", "terminated", "stopping", "stopped")


class Fleets:
    def __init__(self, api: FleetApi, context: CloudContext, selectors: Sequence[GroupSelector]) -> None:
        self._api, self._context, self._session, self._elapsed = api, context, context.session, context.elapsed
        self._ec2 = Ec2(context.session, context.reads)
        self._selection = FleetSelection(context, selectors, api.noun)
        self._failures = LaunchFailures(context.reads, f"read the history of a {api.noun}")
        self._priorities: dict[str, int] | None = None  # None until the fleets have been listed once
        self._sizes: dict[str, int] = {}  # as in Listing
        self._lock = threading.Lock()  # never held during an AWS call
        self._targets: dict[str, FleetTarget] = {}
        self._terminated: dict[str, float] = {}
        # Reads run alongside writes and other reads. A read that started earlier must not overwrite newer data.
        self._sequence = itertools.count()
        self._latest_sequence: dict[str, int] = {}

    def groups(self, *, patient: bool) -> Listing:
        """Raises ObservationError if the fleets have never been listed, because the pool's size is then unknown."""
        reads, alone = self._context.reads, self._context.single_kind
        try:
            wait = patient or alone or self._priorities is None
            listed = reads.run(f"list the {self._api.noun}s", self._list, patient=wait)
        except ObservationError as error:
            if self._priorities is None:
                raise
            return Listing(unread=dict.fromkeys(self._priorities, str(error)), doubts=[str(error)], sizes=self._sizes)
        self._priorities, doubts, undecided = self._selection.select(listed)
        with self._lock:
            for fleet_id in self._targets.keys() - listed.keys():
                del self._targets[fleet_id], self._latest_sequence[fleet_id]
        members, unread, wait = {}, {}, patient or (alone and len(self._priorities) == 1)
        for name in sorted(self._priorities):
            try:
                found = reads.run(f"list the instances of {name}", partial(self._members, listed[name]), patient=wait)
            except ObservationError as error:
                unread[name] = str(error)
            else:
                if found is not None:
                    members[name] = found
        groups = self._complete([listed[name] for name in members], members, whole_pool=True)
        self._sizes = {name: listed[name].target for name in (*unread, *undecided) if not listed[name].cancelled}
        return Listing(groups, unread, doubts=doubts, sizes=self._sizes)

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
        started = self._elapsed()
        fleet, group = self._read_group(group_id, ActionError)
        instance = next((instance for instance in group.alive if instance.id == instance_id), None)
        if instance is None:
            raise ActionError(f"could not terminate {instance_id}: it is not running in {group_id}")
        if group.outdated:
            raise SettlingError(f"could not terminate {instance_id} yet: {group.doubt}")
        weight = instance.weight if decrement and fleet.maintained else 0
        if weight:
            self._lower_target_for(fleet, group, instance_id, weight)
        if self._elapsed() - started > _CHECK_VALID_SECONDS:
            raise SettlingError(f"AWS was slow to answer, so {instance_id} must be checked again")
        try:
            # No SDK retry: a throttled second attempt would hide that the first one may have worked.
            with writing(f"terminate {instance_id} of {group_id}"):
                self._session.client("ec2", ONCE).terminate_instances(InstanceIds=[instance_id])
        except UnconfirmedError:
            # If it still runs, it now counts as surplus, and is later removed without lowering the target again.
            self._spend(group_id, instance_id, weight)
            raise
        self._spend(group_id, instance_id, weight)
        with self._lock:
            now = self._elapsed()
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
            wanted = target.wait_to_terminate(instance_id, weight, self._elapsed())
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
            target.requested(capacity, self._elapsed(), credit=credit)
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

    def _list(self) -> dict[str, Fleet]:
        listed = {fleet.id: fleet for fleet in self._read(None)}
        for fleet_id in sorted(self._selection.named - listed.keys()):
            # Instant fleets are listed only by id.
            listed |= {fleet.id: fleet for fleet in self._read(fleet_id)}
        return listed

    def _read(self, fleet_id: str | None) -> list[Fleet]:
        with self._lock:
            sequence = next(self._sequence)
        with reading(f"describe {fleet_id}" if fleet_id else f"list the {self._api.noun}s"):
            fleets = _unless_not_found(lambda: self._api.fleets(self._client, fleet_id)) or []
        with self._lock:
            now = self._elapsed()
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
            members = self._members(fleets[0]) if fleets else None
        except ObservationError as error:
            raise failure(str(error)) from error
        if members is None:
            raise failure(f"there is no {self._api.noun} {fleet_id} in {self._client.meta.region_name}")
        (group,) = self._complete(fleets[:1], {fleets[0].id: members}, whole_pool=False)
        return fleets[0], checked_for_removal(group)

    def _complete(
        self, fleets: Sequence[Fleet], members: Mapping[str, Mapping[str, str]], *, whole_pool: bool
    ) -> tuple[Group, ...]:
        lookups = self._context.lookups
        ids = {instance_id for listed in members.values() for instance_id in listed} - self._terminated.keys()
        # AWS refreshes a fleet's instance list only periodically, so it can include terminated instances.
        gone, states = self._ec2.in_states(ids, _GONE, forget_others=whole_pool)
        ids -= gone
        facts = self._ec2.facts(dict.fromkeys(ids, ""), forget_others=whole_pool)
        doubts = load_lookups(lookups, fleets, (name for listed in members.values() for name in listed.values()))
        groups, purchases = [], []
        for fleet in fleets:
            alive = {instance_id: name for instance_id, name in members[fleet.id].items() if instance_id in ids}
            group, purchase = fleet_to_group(fleet, alive, lookups, facts.details, facts.tags)
            if fleet.maintained and not group.cannot_launch:
                group = self._with_target(group)
            group = structs.replace(group, priority=(self._priorities or {}).get(fleet.id, 0))
            group = with_location(group, self._session.region, lookups)
            groups.append(with_failed_reads(group, fleet.unit, joined(states, facts.doubt), *doubts))
            purchases.append(purchase)
        if whole_pool:
            groups = self._with_failures(groups, {fleet.id: fleet for fleet in fleets})
        return self._context.prices.priced(list(zip(groups, purchases, strict=True)), refresh=whole_pool)

    def _members(self, fleet: Fleet) -> dict[str, str] | None:
        """Returns the type of each instance, or None if the fleet no longer exists."""
        if fleet.ended:
            return {}
        if fleet.type == "instant":
            # Its description lists every instance that it launched, even terminated ones.
            return {i: fleet.launched[i] for i in sorted(self._ec2.read_states(fleet.launched, ("pending", "running")))}
        with reading(f"list the instances of {fleet.id}"):
            return _unless_not_found(lambda: self._api.instances(self._client, fleet.id))

    def _with_target(self, group: Group) -> Group:
        with self._lock:
            if (target := self._targets.get(group.id)) is None:
                return group
            desired, settling, since = target.desired, target.settling, target.modifying_since
        stuck = None
        if since is not None and (waited := self._elapsed() - since) >= _STUCK_SECONDS:
            stuck = f"{group.id} has been in the state modifying for {duration(waited)}"
        return structs.replace(group, desired=desired, settling=settling, cannot_launch=stuck, cannot_shrink=stuck)

    def _with_failures(self, groups: Sequence[Group], fleets: Mapping[str, Fleet]) -> list[Group]:
        now = self._context.now()

        def failure(fleet_id: str, records: Sequence[Any] = ()) -> LaunchFailure | None:
            return failure_in_history(fleet_id, records, now, failing=fleets[fleet_id].activity == "error")

        def read(fleet_id: str) -> LaunchFailure | None:
            if fleets[fleet_id].activity not in ("error", "pending_fulfillment"):
                return None
            since = datetime.fromtimestamp(now - _HISTORY_SECONDS, UTC)
            return failure(fleet_id, self._api.history(self._client, fleet_id, since))

        # The activity status shows an error even if the history was not read.
        return self._failures.added_to(groups, read, otherwise=failure)


def _unless_not_found(read: Callable[[], _T]) -> _T | None:
    try:
        return read()
    except ClientError as error:
        if code_of(error).endswith("Id.NotFound"):
            return None
        raise
