"""What the cloud knows: resource groups and their instances."""

from collections.abc import Mapping
from enum import StrEnum
from functools import cached_property

from msgspec import Struct

from clusterman.core.offerings import Market, Offering, Unavailable
from clusterman.core.resources import Amounts
from clusterman.core.selectors import Labels, Taint
from clusterman.core.zones import ZoneRule


class Lifecycle(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    TERMINATING = "terminating"
    # Standby, detaching and warm instances: neither capacity nor orphans.
    ASIDE = "aside"


_ALIVE = (Lifecycle.RUNNING, Lifecycle.PENDING)


class Instance(Struct, frozen=True):
    id: str
    weight: int = 1
    lifecycle: Lifecycle = Lifecycle.RUNNING
    launched: float | None = None  # None while the cloud cannot describe it yet
    type: str = ""
    zone: str = ""
    address: str | None = None
    stale: bool = False
    protection: str | None = None  # why we must not terminate it
    shielded: bool = False  # protected from scale-in: the cloud will not pick it when the group shrinks
    price: float | None = None  # for an hour; None if unknown
    market: Market | None = None
    reserved: bool = False  # it runs in a capacity reservation
    launch_token: str | None = None  # of the Launch that asked for it
    estimated_price: bool = False  # `price` is a guess, so max_hourly_cost does not count it
    image: str = ""
    template: str = ""  # the version of a launch template, or the launch configuration, that it came from
    drift: str | None = None  # why it is no longer what its group would launch; None also if that is not known

    @property
    def alive(self) -> bool:
        return self.lifecycle in _ALIVE


class InstanceType(Struct, frozen=True):
    """A type that a group launches, as the catalogue describes it."""

    name: str
    weight: int = 1
    resources: Amounts = {}
    labels: Labels = {}
    price: float | None = None  # the most that an hour of a new instance may cost; None if unknown
    allocatable: Amounts = {}  # what its node is predicted to offer to pods; empty if nothing is predicted
    estimated_price: bool = False  # as in Instance


class LaunchResult(Struct, frozen=True):
    """It may have fewer instances than were asked for, or none."""

    instances: tuple[Instance, ...] = ()
    unavailable: tuple[Unavailable, ...] = ()


class LaunchFailure(Struct, frozen=True):
    time: float
    message: str


class Group(Struct, frozen=True, dict=True):
    id: str
    desired: int  # the cloud's own figure, which includes stale and draining instances
    min_size: int = 0
    max_size: int = 1_000_000
    instances: tuple[Instance, ...] = ()
    zones: tuple[str, ...] = ()
    priority: int = 0  # higher grows first and shrinks last
    stale: bool = False
    state: str = ""  # the cloud's own status text, if it has one

    types: tuple[InstanceType, ...] = ()
    # Declared for new nodes by the group's tags.
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    resources: Amounts = {}
    recipe: str = ""  # changes when the group would launch something else

    rebalances: bool = False  # the cloud terminates instances to balance the zones
    settling: bool = False  # a change of `desired` has not taken effect yet, and the next must wait
    cannot_launch: str | None = None
    cannot_shrink: str | None = None
    launch_failure: LaunchFailure | None = None
    doubt: str | None = None  # why its facts, or the pool's total, may be wrong; it blocks all removals
    outdated: bool = False  # a read failed, so the facts about its instances are the last known ones; see `doubt`
    uncounted_capacity: int = 0  # weight that the pool may have outside its listed groups; counts against max_capacity
    zone_rule: ZoneRule = ZoneRule()
    estimated_prices: bool = False  # some of its prices come from a built-in table

    # A direct group has no desired capacity of its own, so `desired` is what it runs. It grows by a Launch.
    direct: bool = False
    offerings: tuple[Offering, ...] = ()  # `types` describes their instance types
    limits: Amounts = {}  # the most cpu, memory and GPUs that its instances may have together
    market_labels: Mapping[Market, Labels] = {}  # what a node gets for the market that it runs in

    image: str = ""  # of new instances; empty if unknown
    cloud_labels: Labels = {}  # what the cloud is known to give new nodes; `labels` override them
    zone_ids: Mapping[str, str] = {}  # by zone name
    managed_as: str | None = None  # its name as a managed node group
    upgrading: str | None = None  # why the cloud is replacing its instances itself; it then also `cannot_shrink`

    @cached_property
    def alive(self) -> tuple[Instance, ...]:
        return tuple([instance for instance in self.instances if instance.lifecycle in _ALIVE])

    @property
    def would_scale_in(self) -> bool:
        """Whether the cloud would terminate an unprotected instance. It never goes below the desired capacity."""
        return any(self.fulfilled - instance.weight >= self.desired for instance in self.alive)

    @property
    def would_rebalance(self) -> bool:
        """Whether the cloud would terminate an instance without scale-in protection, to balance the zones."""
        if not self.rebalances:
            return False
        return not self.zone_rule.is_balanced({zone: sum(i.zone == zone for i in self.alive) for zone in self.zones})

    @cached_property
    def drifted(self) -> int:
        return sum(instance.drift is not None for instance in self.alive)

    @cached_property
    def fulfilled(self) -> int:
        return sum(instance.weight for instance in self.alive)
