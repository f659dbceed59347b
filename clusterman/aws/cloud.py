"""A pool's Auto Scaling groups, Spot Fleets and EC2 Fleets, behind one interface."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from clusterman.aws.auto_scaling import AutoScalingGroups
from clusterman.aws.ec2 import Ec2
from clusterman.aws.fleet_apis import Ec2FleetApi, FleetApi, SpotFleetApi
from clusterman.aws.fleets import Fleets
from clusterman.aws.prices import Prices
from clusterman.aws.session import Session
from clusterman.core.discovery import GroupSelector
from clusterman.core.groups import Group
from clusterman.core.record import PoolId
from clusterman.errors import ObservationError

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
    ) -> None:
        self._session, self._pool = session, pool
        self._selectors: dict[str, list[GroupSelector]] = {}
        for selector in selectors:
            self._selectors.setdefault(selector.kind, []).append(selector)
        prices = Prices(session, on_demand_prices, now)
        self._auto_scaling = AutoScalingGroups(session, pool, self._selectors.get("asg", ()), prices)
        self._kinds: dict[str, AutoScalingGroups | Fleets] = {
            kind: Fleets(_APIS[kind], session, pool, own, prices, now) if kind in _APIS else self._auto_scaling
            for kind, own in self._selectors.items()
        }
        self._owners: dict[str, AutoScalingGroups | Fleets] = {}

    def groups(self) -> tuple[Group, ...]:
        found = [(group, kind) for kind in self._kinds.values() for group in kind.groups()]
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
        self._owners = {group.id: kind for group, kind in found}
        return tuple(group for group, _ in found)

    def group(self, group_id: str) -> Group:
        return self._owner(group_id).group(group_id)

    def set_desired(self, group_id: str, desired: int) -> None:
        self._owner(group_id).set_desired(group_id, desired)

    def shield(self, group_id: str, instance_ids: Sequence[str], *, shielded: bool) -> None:
        self._owner(group_id).shield(group_id, instance_ids, shielded=shielded)

    def terminate(self, group_id: str, instance_id: str, *, decrement: bool) -> None:
        self._owner(group_id).terminate(group_id, instance_id, decrement=decrement)

    def mark_stale(self, instance_ids: Sequence[str], *, stale: bool) -> None:
        Ec2(self._session).mark_stale(instance_ids, stale=stale)

    def _owner(self, group_id: str) -> AutoScalingGroups | Fleets:
        """If the group has not been listed yet, the format of its id shows its kind."""
        match = _FLEET_ID.fullmatch(group_id)
        return self._owners.get(group_id) or self._kinds.get(match[1] if match else "asg", self._auto_scaling)
