"""The node groups of a replay: how they are added to a world, and how their prices and failures change over time."""

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct, structs

from clusterman.core.groups import Instance
from clusterman.core.offerings import Market, Offering
from clusterman.core.resources import PODS, Amounts, Resources
from clusterman.simulator.cloud import SimulatedGroup
from clusterman.simulator.direct import DirectGroup
from clusterman.simulator.instance_types import SimulatedType
from clusterman.simulator.world import Life, World
from clusterman.traces.prices import Prices


class NodeGroup(Struct, frozen=True, kw_only=True):
    """One group of a simulated pool, or one instance type of a direct group."""

    name: str
    size: Resources
    prices: Prices
    pods: int = 110
    weight: int = 1
    priority: int = 0
    min_size: int = 0
    max_size: int = 100_000
    hourly_billing: bool = False
    join_seconds: float = 300
    join_stdev_seconds: float = 0
    interruptions_per_day: float = 0  # for each instance
    launch_failure_share: float = 0  # the share of hours in which launches fail
    direct_group: str | None = None  # the types of one direct group have the same priority, max_size and join times
    limits: Resources = Resources()  # of a direct group; 0 is no limit
    pool: str | None = None  # if the world has several

    @property
    def allocatable(self) -> Amounts:
        return {**self.size.amounts(), PODS: self.pods}


class SimulatedPool:
    def __init__(
        self, world: World, groups: Sequence[NodeGroup], sizes: Mapping[str, int], *, instant: bool = False
    ) -> None:
        """`sizes` holds the instances to start with, by name. With `instant`, nodes join without a delay."""
        self._world, self._groups = world, {group.name: group for group in groups}
        self._names: dict[str, str] = {}  # of each instance's NodeGroup
        self._boot, world.cloud.on_launch = world.cloud.on_launch, self._on_launch
        self._interrupts = False
        for group in groups:
            if (group.direct_group or group.name) not in world.cloud.by_id:
                self._add(group, instant)
            least = 0 if group.direct_group else math.ceil(group.min_size / group.weight)
            self._start_instances(group, max(sizes.get(group.name, 0), least))

    def sizes(self) -> dict[str, int]:
        return {name: len(self._instances_of(group)) for name, group in self._groups.items()}

    def lives(self) -> list[Life]:
        """Each life's `group` is the name of its NodeGroup."""
        return [structs.replace(life, group=self._names[instance]) for instance, life in self._world.lives.items()]

    def start_changes(self) -> None:
        """From now on, prices follow their history, instances are interrupted and launches fail."""
        self._interrupts = True
        for group in self._groups.values():
            for instance in self._instances_of(group):
                self._schedule_interruption(group, instance)
            if group.launch_failure_share:
                self._draw_launch_failure(group)
            for time in (time for time in group.prices.times if time > self._world.now()):
                self._world.at(time, lambda group=group: self._update_price(group))  # type: ignore[misc]

    def _add(self, group: NodeGroup, instant: bool) -> None:
        world, now = self._world, self._world.now()
        settings = {
            "priority": group.priority,
            "max_size": group.max_size,
            "join_seconds": 0 if instant else group.join_seconds,
            "join_stdev": 0 if instant else group.join_stdev_seconds,
            "terminate_seconds": 0,
            "labels": {"clusterman.com/pool": group.pool} if group.pool else {},
        }
        if group.direct_group:
            members = (each for each in self._groups.values() if each.direct_group == group.direct_group)
            types = (SimulatedType(each.name, each.allocatable, each.prices.at(now)) for each in members)
            world.add_direct_group(group.direct_group, types, 0, limits=group.limits.amounts(), **settings)
        else:
            shape = {"allocatable": group.allocatable, "catalogue": group.allocatable, "weight": group.weight}
            world.add_group(group.name, 0, price=group.prices.at(now), min_size=group.min_size, **shape, **settings)

    def _start_instances(self, group: NodeGroup, count: int) -> None:
        cloud, simulated, launched = self._world.cloud, self._simulated(group), self._world.now() - 86400
        for _ in range(count):
            if isinstance(simulated, DirectGroup):
                cloud.add_instance(simulated, _offering(group, simulated), launched=launched)
            else:
                simulated.desired += cloud.launch(simulated, launched=launched).weight
        self._world.tick()

    def _simulated(self, group: NodeGroup) -> SimulatedGroup:
        return self._world.cloud.by_id[group.direct_group or group.name]

    def _instances_of(self, group: NodeGroup) -> list[Instance]:
        return [instance for instance in self._simulated(group).alive if self._names[instance.id] == group.name]

    def _on_launch(self, simulated: SimulatedGroup, instance: Instance) -> None:
        name = self._names[instance.id] = instance.type if isinstance(simulated, DirectGroup) else simulated.id
        self._boot(simulated, instance)
        if self._interrupts:
            self._schedule_interruption(self._groups[name], instance)

    def _schedule_interruption(self, group: NodeGroup, instance: Instance) -> None:
        world, simulated = self._world, self._simulated(group)
        if group.interruptions_per_day:
            seconds = world.random.expovariate(group.interruptions_per_day / 86400)
            world.after(
                seconds, lambda: world.cloud.interrupt(instance.id) if instance.id in simulated.instances else None
            )

    def _draw_launch_failure(self, group: NodeGroup) -> None:
        simulated, fails = self._simulated(group), self._world.random.random() < group.launch_failure_share
        if not isinstance(simulated, DirectGroup):
            simulated.launch_error = "InsufficientInstanceCapacity" if fails else None
        elif fails:
            simulated.stock[_offering(group, simulated).key] = 0
        else:
            simulated.stock.pop(_offering(group, simulated).key, None)
        self._world.after(3600, lambda: self._draw_launch_failure(group))

    def _update_price(self, group: NodeGroup) -> None:
        simulated, price = self._simulated(group), group.prices.at(self._world.now())
        if isinstance(simulated, DirectGroup):
            types = simulated.types
            simulated.types = tuple(structs.replace(t, price=price) if t.name == group.name else t for t in types)
        else:
            simulated.price = price
        for instance in self._instances_of(group):
            simulated.put(instance.id, structs.replace(instance, price=price))


def _offering(group: NodeGroup, simulated: DirectGroup) -> Offering:
    return Offering(group.name, simulated.zones[0], Market.ON_DEMAND)
