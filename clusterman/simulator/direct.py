"""Simulated direct groups. A launch is refused, or falls short, as an instant CreateFleet does."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, overload

from msgspec import structs

from clusterman.core.groups import Group, Instance, InstanceType, LaunchResult
from clusterman.core.launches import UPCOMING_SECONDS
from clusterman.core.offerings import Launch, Market, Offering, Unavailable
from clusterman.core.resources import CPU, Amounts
from clusterman.core.selectors import Labels
from clusterman.errors import ActionError
from clusterman.simulator.cloud import SimulatedCloud, SimulatedGroup
from clusterman.simulator.faults import Faults
from clusterman.simulator.instance_types import SimulatedType

_MAX_TOKEN_LENGTH: Final = 64
_AVOID_SECONDS: Final = 180
_QUOTA_ERRORS: Final = {Market.ON_DEMAND: "VcpuLimitExceeded", Market.SPOT: "MaxSpotInstanceCountExceeded"}


@dataclass(kw_only=True)
class DirectGroup(SimulatedGroup):
    """It offers each of `types` in each zone and market. A scenario may change the settings at any time.

    `stock`, `vcpu_quota` and `addresses` count what may run at once. Without an entry there is no limit.
    """

    types: tuple[SimulatedType, ...]
    markets: tuple[Market, ...] = (Market.ON_DEMAND,)
    limits: Amounts = field(default_factory=dict)  # the pool's own, which the cloud does not enforce
    market_labels: Mapping[Market, Labels] = field(default_factory=dict)
    stock: dict[str, int] = field(default_factory=dict)  # instances, by Offering.key
    vcpu_quota: dict[Market, int] = field(default_factory=dict)
    addresses: dict[str, int] = field(default_factory=dict)  # instances that the subnet holds, by zone
    unlisted_seconds: float = 0  # for which a new instance is missing from listings, and cannot be terminated
    # Assign a new value to change these three, or the description stays as it was.
    spot_prices: Mapping[tuple[str, str], float] = field(default_factory=dict)  # by type and zone
    reservations: Mapping[tuple[str, str], int] = field(default_factory=dict)  # open ones, by type and zone
    unlisted: Mapping[str, float] = field(default_factory=dict)  # when each new instance appears

    _catalogue: tuple[object, tuple[InstanceType, ...], tuple[Offering, ...]] = (None, (), ())

    def type_named(self, name: str) -> SimulatedType:
        return next(kind for kind in self.types if kind.name == name)

    def price_of(self, kind: SimulatedType, zone: str, market: Market | None) -> float | None:
        return self.spot_prices.get((kind.name, zone), kind.spot_price) if market is Market.SPOT else kind.price

    def unused_reservations(self) -> Counter[tuple[str, str]]:
        if not self.reservations:
            return Counter()
        return Counter(self.reservations) - Counter((i.type, i.zone) for i in self.alive if i.market is not Market.SPOT)

    def shortfall(self, offering: Offering) -> str | None:
        """Returns the error code with which AWS would refuse one more instance of the offering."""
        kind, zone, market = offering.type, offering.zone, offering.market
        if zone not in self.zones or market not in self.markets or all(each.name != kind for each in self.types):
            return "Unsupported"
        if zone in self.addresses and sum(i.zone == zone for i in self.alive) >= self.addresses[zone]:
            return "InsufficientFreeAddressesInSubnet"
        if market is Market.ON_DEMAND and self.unused_reservations()[kind, zone]:
            return None  # a reservation holds both the capacity and the quota
        if market in self.vcpu_quota:
            kinds = [kind, *(i.type for i in self.alive if i.market is market)]
            if sum(self.type_named(name).resources[CPU] for name in kinds) > self.vcpu_quota[market] * 1000:
                return _QUOTA_ERRORS[market]
        if offering.key in self.stock:
            running = sum((i.type, i.zone, i.market) == (kind, zone, market) for i in self.alive)
            if running >= self.stock[offering.key]:
                return "InsufficientInstanceCapacity"
        return None

    def _describe(self) -> Group:
        unused = self.unused_reservations()
        inputs = (self.types, self.zones, self.markets, self.spot_prices, unused)
        if inputs != self._catalogue[0]:
            offerings = (
                Offering(kind.name, zone, market, self.price_of(kind, zone, market), reserved)
                for kind in self.types
                for zone in self.zones
                for market in self.markets
                for reserved in [unused[kind.name, zone] if market is Market.ON_DEMAND else 0]
            )
            self._catalogue = inputs, tuple(kind.describe() for kind in self.types), tuple(offerings)
        listed = tuple(instance for instance in self.instances.values() if instance.id not in self.unlisted)
        return Group(
            id=self.id,
            desired=sum(instance.alive for instance in listed),
            max_size=self.max_size,
            instances=listed,
            zones=self.zones,
            priority=self.priority,
            types=self._catalogue[1],
            labels=self.labels,
            taints=self.taints,
            direct=True,
            offerings=self._catalogue[2],
            limits=self.limits,
            market_labels=self.market_labels,
        )


class LaunchingCloud(SimulatedCloud):
    """A simulated cloud that is also a Launcher. Its fault call is named "launch"."""

    def __init__(self, now: Callable[[], float], faults: Faults) -> None:
        super().__init__(now, faults)
        self.requests: dict[str, tuple[Launch, LaunchResult]] = {}  # by token

    @overload
    def launch(self, launch: Launch, /) -> LaunchResult: ...

    @overload
    def launch(self, group: SimulatedGroup, *, launched: float | None = None, zone: str | None = None) -> Instance: ...

    def launch(
        self, group: SimulatedGroup | Launch, *, launched: float | None = None, zone: str | None = None
    ) -> Instance | LaunchResult:
        """With a Launch, this is the Launcher port. With a group, a scenario adds one instance to that group."""
        if isinstance(group, Launch):
            return self._create_fleet(group)
        if isinstance(group, DirectGroup):
            offering = Offering(group.types[0].name, zone or self._emptiest_zone(group), group.markets[0])
            return self.add_instance(group, offering, launched=launched)
        return super().launch(group, launched=launched, zone=zone)

    def add_instance(
        self, group: DirectGroup, offering: Offering, *, launched: float | None = None, token: str | None = None
    ) -> Instance:
        """Starts an instance of the offering, whatever the stock and the quotas."""
        serial, unused = next(self._serial), group.unused_reservations()[offering.type, offering.zone]
        instance = Instance(
            id=f"i-{serial:08x}",
            launched=self._now() if launched is None else launched,
            type=offering.type,
            zone=offering.zone,
            address=f"10.{serial >> 16 & 255}.{serial >> 8 & 255}.{serial & 255}",
            price=group.price_of(group.type_named(offering.type), offering.zone, offering.market),
            market=offering.market,
            reserved=offering.market is Market.ON_DEMAND and unused > 0,
            launch_token=token,
            image=group.image,
        )
        if launched is None and group.unlisted_seconds:
            group.unlisted = {**group.unlisted, instance.id: self._now() + group.unlisted_seconds}
        group.put(instance.id, instance)
        group.desired = group.fulfilled
        self.on_launch(group, instance)
        return instance

    def set_spot_price(self, group: DirectGroup, type_name: str, zone: str, price: float) -> None:
        """Running spot instances pay the new price too."""
        group.spot_prices = {**group.spot_prices, (type_name, zone): price}
        for instance in group.alive:
            if (instance.type, instance.zone, instance.market) == (type_name, zone, Market.SPOT):
                self.change(instance.id, price=price)

    def set_desired(self, group_id: str, desired: int) -> None:
        self._refuse_if_direct(group_id, "desired capacity")
        super().set_desired(group_id, desired)

    def shield(self, group_id: str, instance_ids: Sequence[str], *, shielded: bool) -> None:
        self._refuse_if_direct(group_id, "scale-in protection")
        super().shield(group_id, instance_ids, shielded=shielded)

    def terminate(self, group_id: str, instance_id: str, *, decrement: bool) -> None:
        """A direct group ignores `decrement`, because nothing replaces its instances."""
        group = self.by_id.get(group_id)
        if not isinstance(group, DirectGroup):
            super().terminate(group_id, instance_id, decrement=decrement)
            return
        with self._faults.write("terminate", group_id):
            if instance_id not in group.instances or instance_id in group.unlisted:
                raise ActionError(f"InvalidInstanceID.NotFound: {instance_id} does not exist")
            self._end(group, group.instances[instance_id], "autoscaler")
            self._reconcile(group)

    def _refuse_if_direct(self, group_id: str, feature: str) -> None:
        if isinstance(self.by_id.get(group_id), DirectGroup):
            raise ActionError(f"{group_id} is a direct group, which has no {feature}")

    def _reconcile(self, group: SimulatedGroup) -> None:
        if not isinstance(group, DirectGroup):
            super()._reconcile(group)
            return
        if group.desired != group.fulfilled:
            group.desired = group.fulfilled
        if any(time <= self._now() for time in group.unlisted.values()):
            group.unlisted = {name: time for name, time in group.unlisted.items() if time > self._now()}

    def _end(self, group: SimulatedGroup, instance: Instance, by: str) -> None:
        super()._end(group, instance, by)
        if instance.alive and instance.launch_token and instance.launched is not None:
            # EC2 goes on listing a terminated instance, and the adapter passes that on while the instance is new.
            key = group.id, instance.id
            self._vanish_at[key] = max(self._vanish_at[key], instance.launched + UPCOMING_SECONDS)

    def _create_fleet(self, launch: Launch) -> LaunchResult:
        with self._faults.write("launch", launch.group):
            if launch.token not in self.requests:
                self.requests[launch.token] = launch, self._fulfil(self._validate(launch), launch)
            first, result = self.requests[launch.token]
            if _parameters(first) != _parameters(launch):
                raise ActionError(f"IdempotentParameterMismatch: token {launch.token} was used with other parameters")
        return result

    def _validate(self, launch: Launch) -> DirectGroup:
        group = self._existing(launch.group)
        if not isinstance(group, DirectGroup):
            raise ActionError(f"{group.id} is not a direct group")
        if not (0 < len(launch.token) <= _MAX_TOKEN_LENGTH and launch.token.isascii()):
            raise ActionError(f"InvalidParameterValue: a token has 1 to {_MAX_TOKEN_LENGTH} ASCII characters")
        if launch.count < 1:
            raise ActionError("InvalidTargetCapacitySpecification: the count must be at least 1")
        if len({choice.market for choice in launch.choices}) != 1:
            raise ActionError("InvalidParameterValue: a launch needs choices, all in one market")
        if len({choice.key for choice in launch.choices}) < len(launch.choices):
            raise ActionError("InvalidFleetConfig: the choices contain duplicates")
        if group.launch_error:
            raise ActionError(group.launch_error)
        return group

    def _fulfil(self, group: DirectGroup, launch: Launch) -> LaunchResult:
        """Uses open reservations first, and then each choice in order until it runs out."""
        instances: list[Instance] = []
        unavailable: dict[str, Unavailable] = {}
        for reserved_only in (True, False) if launch.choices[0].market is Market.ON_DEMAND else (False,):
            for choice in launch.choices:
                while len(instances) < launch.count:
                    if reserved_only and not group.unused_reservations()[choice.type, choice.zone]:
                        break
                    if cause := group.shortfall(choice):
                        unavailable[choice.key] = Unavailable(choice.key, cause, _AVOID_SECONDS)
                        break
                    instances.append(self.add_instance(group, choice, token=launch.token))
        self.launches += len(instances)
        return LaunchResult(tuple(instances), tuple(unavailable.values()))


def _parameters(launch: Launch) -> Launch:
    """Prices and reservation counts are not sent to AWS."""
    return structs.replace(launch, choices=tuple(Offering(c.type, c.zone, c.market) for c in launch.choices))
