"""A pool's Auto Scaling groups, Spot Fleets, EC2 Fleets and direct groups, behind one interface."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from clusterman.aws.auto_scaling import AutoScalingGroups
from clusterman.aws.catalogue import WAIT_SECONDS, Catalogue
from clusterman.aws.context import CloudContext
from clusterman.aws.direct.groups import DirectGroups
from clusterman.aws.ec2 import mark_stale
from clusterman.aws.fleet_apis import Ec2FleetApi, FleetApi, SpotFleetApi
from clusterman.aws.fleets import Fleets
from clusterman.aws.group_prices import GroupPrices
from clusterman.aws.listing import LastKnown
from clusterman.aws.lookups import Lookups
from clusterman.aws.reads import Reads
from clusterman.aws.session import Session
from clusterman.core.discovery import DIRECT_PREFIX, GroupSelector
from clusterman.core.groups import Group, LaunchResult
from clusterman.core.offerings import Launch
from clusterman.core.record import PoolId
from clusterman.errors import ObservationError, UnconfirmedError

_Kind = AutoScalingGroups | Fleets | DirectGroups
_APIS: Final[dict[str, FleetApi]] = {"sfr": SpotFleetApi(), "fleet": Ec2FleetApi()}
_FLEET_ID: Final = re.compile(r"(sfr|fleet)-[-0-9a-f]{17,}")


class AwsCloud:
    def __init__(
        self,
        session: Session,
        pool: PoolId,
        selectors: Sequence[GroupSelector],
        on_demand_prices: Mapping[str, float],
        now: Callable[[], float] = time.time,
        elapsed: Callable[[], float] = time.monotonic,
        wait_seconds: float = WAIT_SECONDS,
        *,
        catalogue: Catalogue | None = None,
    ) -> None:
        """`wait_seconds` limits the wait for the first prices. Pools can share a `catalogue`."""
        self._session, self._pool = session, pool
        self._selectors: dict[str, list[GroupSelector]] = {}
        for selector in selectors:
            self._selectors.setdefault(selector.kind, []).append(selector)
        reads = Reads()
        lookups = Lookups(session, reads, elapsed)
        self.catalogue = catalogue or Catalogue(session, on_demand_prices, now, elapsed, wait_seconds)
        prices, alone = GroupPrices(self.catalogue.prices, lookups), len(self._selectors) == 1
        context = CloudContext(session, pool, reads, lookups, self.catalogue, prices, now, elapsed, alone)
        self._auto_scaling = AutoScalingGroups(context, self._selectors.get("asg", ()))
        self._direct = DirectGroups(context, self._selectors.get("ec2", ()))
        others: dict[str, _Kind] = {"asg": self._auto_scaling, "ec2": self._direct}
        self._kinds: dict[str, _Kind] = {
            kind: Fleets(_APIS[kind], context, own) if kind in _APIS else others[kind]
            for kind, own in self._selectors.items()
        }
        self._owners: dict[str, _Kind] = {}
        self._last_known = LastKnown(elapsed)
        self._failed = False

    def groups(self) -> tuple[Group, ...]:
        """A group that cannot be read keeps its last known state, with a doubt, and can neither launch nor shrink."""
        try:
            # If AWS is slow for every group, giving up early would help none of them.
            listings = {kind: kind.groups(patient=self._failed) for kind in self._kinds.values()}
            found = self._last_known.complete(list(listings.values()))
        except ObservationError:
            self._failed = True
            raise
        self._failed = False
        if not found:
            wanted = ", and ".join(
                f"no {_APIS[kind].noun if kind in _APIS else 'Auto Scaling group'} "
                f"in {self._session.client('ec2').meta.region_name} has {' or '.join(map(str, own))}"
                for kind, own in self._selectors.items()
            )
            raise ObservationError(
                f"{wanted} for pool {self._pool.pool} of cluster {self._pool.cluster}; "
                "check resource_groups and aws_region"
            )
        self._owners = {group.id: kind for kind, listing in listings.items() for group in listing.groups}
        return found

    def node_group_error(self, name: str) -> str | None:
        """Returns why the last read of a managed node group failed."""
        return self._auto_scaling.node_groups.error_of(name)

    def group(self, group_id: str) -> Group:
        return self._owner(group_id).group(group_id)

    def set_desired(self, group_id: str, desired: int) -> None:
        try:
            self._owner(group_id).set_desired(group_id, desired)
        except UnconfirmedError:
            self._last_known.resized(group_id, desired)
            raise
        self._last_known.resized(group_id, desired)

    def launch(self, launch: Launch) -> LaunchResult:
        return self._direct.launch(launch)

    def shield(self, group_id: str, instance_ids: Sequence[str], *, shielded: bool) -> None:
        self._owner(group_id).shield(group_id, instance_ids, shielded=shielded)

    def terminate(self, group_id: str, instance_id: str, *, decrement: bool) -> None:
        self._owner(group_id).terminate(group_id, instance_id, decrement=decrement)

    def mark_stale(self, instance_ids: Sequence[str], *, stale: bool) -> None:
        mark_stale(self._session, instance_ids, stale=stale)

    def _owner(self, group_id: str) -> _Kind:
        """If the group has not been listed yet, the format of its id shows its kind."""
        if group_id.startswith(DIRECT_PREFIX):
            return self._direct
        match = _FLEET_ID.fullmatch(group_id)
        return self._owners.get(group_id) or self._kinds.get(match[1] if match else "asg", self._auto_scaling)
