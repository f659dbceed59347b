"""What one kind of group could read in a cycle, and the last known state of the groups that it could not."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from msgspec import Struct, structs

from clusterman.aws.reads import joined
from clusterman.core.groups import Group
from clusterman.errors import ObservationError

# After this long, a group that AWS says does not exist no longer counts against max_capacity.
_MISSING_SECONDS: Final = 600


class Listing(Struct, frozen=True):
    groups: tuple[Group, ...] = ()  # their size and members are fresh
    unread: Mapping[str, str] = {}  # the cause, by group id
    missing: Mapping[str, str] = {}  # the same, for named groups that do not exist
    doubts: Sequence[str] = ()  # why the list of groups may be incomplete
    sizes: Mapping[str, int] = {}  # by id, of groups that may be the pool's but are not in `groups`


def with_doubt(group: Group, doubt: str | None) -> Group:
    return structs.replace(group, doubt=joined(group.doubt, doubt)) if doubt else group


def with_failed_reads(
    group: Group, unit: str | None, instances: str | None, types: str | None, *others: str | None
) -> Group:
    """Adds the doubts about instances, instance types and other facts. `unit` is what its capacity is counted in."""
    if instances and group.instances:
        group = structs.replace(with_doubt(group, instances), outdated=True)
    if types and unit in ("vcpu", "memory-mib"):
        # Its weights are estimates, so its desired capacity must not be lowered to match them.
        group = structs.replace(group, cannot_shrink=group.cannot_shrink or types)
    return with_doubt(group, joined(types, *others))


def checked_for_removal(group: Group) -> Group:
    """The read before a termination must not show a fact that it could not read, such as a tag, as absent."""
    return structs.replace(group, cannot_shrink=group.cannot_shrink or group.doubt) if group.outdated else group


class LastKnown:
    def __init__(self, elapsed: Callable[[], float]) -> None:
        self._elapsed = elapsed
        self._lock = threading.Lock()
        self._groups: dict[str, tuple[Group, float]] = {}

    def resized(self, group_id: str, desired: int) -> None:
        """Capacity that we have asked for counts against max_capacity even if the group cannot be read again."""
        with self._lock:
            if group_id in self._groups:
                group, read_at = self._groups[group_id]
                self._groups[group_id] = structs.replace(group, desired=max(desired, group.desired)), read_at

    def complete(self, listings: Sequence[Listing]) -> tuple[Group, ...]:
        """Returns the pool's groups, unread ones included. Raises ObservationError if none can safely grow."""
        groups = [group for listing in listings for group in listing.groups]
        unread = {name: cause for listing in listings for name, cause in listing.unread.items()}
        missing = {name: cause for listing in listings for name, cause in listing.missing.items()}
        doubts = [*(doubt for listing in listings for doubt in listing.doubts), *unread.values()]
        doubts += list(missing.values())[:1]
        if not groups:
            if doubts:
                raise ObservationError(doubts[0])
            return ()
        sizes = {name: size for listing in listings for name, size in listing.sizes.items()}
        with self._lock:
            if unknown := sorted(unread.keys() - self._groups.keys() - sizes.keys()):
                raise ObservationError(unread[unknown[0]])  # growth could exceed max_capacity
            now = self._elapsed()
            kept = {
                name: (group, read_at)
                for name, (group, read_at) in self._groups.items()
                if name in unread or (name in missing and now - read_at < _MISSING_SECONDS)
            }
            self._groups = kept | {group.id: (group, now) for group in groups}
        frozen = {name: _frozen(group, unread.get(name) or missing[name]) for name, (group, _) in kept.items()}
        uncounted = sum(max(size - (frozen[name].desired if name in frozen else 0), 0) for name, size in sizes.items())
        # What belongs to no listed group is reported on the first one.
        if doubt := joined(*(doubt for doubt in doubts if all(doubt != group.doubt for group in frozen.values()))):
            groups[0] = with_doubt(groups[0], doubt)
        if uncounted:
            groups[0] = structs.replace(groups[0], uncounted_capacity=uncounted)
        return (*groups, *frozen.values())


def _frozen(group: Group, cause: str) -> Group:
    blocked = f"{group.id} could not be read"
    return structs.replace(group, doubt=cause, outdated=True, cannot_launch=blocked, cannot_shrink=blocked)
