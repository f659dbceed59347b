"""Auto Scaling groups that are as strict as AWS's, and as ready to end a busy instance."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec import structs

from clusterman.core.groups import Group, Instance, InstanceType, LaunchFailure, Lifecycle
from clusterman.core.resources import CPU, MEMORY, PODS, Amounts, is_extended
from clusterman.core.selectors import Labels, Taint
from clusterman.core.zones import ZoneRule
from clusterman.errors import ActionError, ObservationError
from clusterman.simulator.faults import Faults

_LAUNCH_RETRY_SECONDS = 60
_ZONE_RULE = ZoneRule(rebalancer="AZRebalance")


@dataclass
class SimulatedGroup:
    """A group's settings, which a scenario may change at any time, and its instances."""

    id: str
    allocatable: Amounts = field(default_factory=lambda: {CPU: 4000, MEMORY: 16 * 2**30, PODS: 110})
    catalogue: Amounts | None = None  # what the type is said to have, if not `allocatable`
    instance_type: str = "m5.xlarge"
    weight: int = 1
    price: float | None = None
    min_size: int = 0
    max_size: int = 1000
    zones: tuple[str, ...] = ("zone-a",)
    priority: int = 0
    labels: Labels = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    shields_new_instances: bool = False
    rebalances: bool = False

    join_seconds: float = 120
    join_stdev: float = 0
    ready_seconds: float = 0  # from joining to being ready
    device_seconds: float = 0  # from joining to advertising extended resources
    terminate_seconds: float = 30

    launch_error: str | None = None
    launches_hang: bool = False
    never_join: bool = False
    launch_suspended: bool = False
    refreshing: bool = False

    desired: int = 0
    instances: dict[str, Instance] = field(default_factory=dict)
    last_failure: LaunchFailure | None = None
    fulfilled: int = 0
    _description: Group | None = None

    def __setattr__(self, name: str, value: object) -> None:
        vars(self).update({"_description": None, name: value})

    @property
    def alive(self) -> list[Instance]:
        return [instance for instance in self.instances.values() if instance.alive]

    def put(self, instance_id: str, instance: Instance | None) -> None:
        old = self.instances.get(instance_id)
        self.fulfilled += sum(sign * i.weight for sign, i in ((-1, old), (1, instance)) if i and i.alive)
        if instance is None:
            del self.instances[instance_id]
        else:
            self.instances[instance_id] = instance

    def describe(self) -> Group:
        if self._description is None:
            self._description = self._describe()
        return self._description

    def _describe(self) -> Group:
        listed = {name: n for name, n in self.allocatable.items() if name in (CPU, MEMORY) or is_extended(name)}
        return Group(
            id=self.id,
            desired=self.desired,
            min_size=self.min_size,
            max_size=self.max_size,
            instances=tuple(self.instances.values()),
            zones=self.zones,
            priority=self.priority,
            types=(InstanceType(self.instance_type, self.weight, self.catalogue or listed, price=self.price),)
            if self.instance_type
            else (),
            labels=self.labels,
            taints=self.taints,
            rebalances=self.rebalances,
            zone_rule=_ZONE_RULE,
            cannot_launch="its Launch process is suspended" if self.launch_suspended else None,
            cannot_shrink="an instance refresh is running" if self.refreshing else None,
            launch_failure=self.last_failure,
        )


class SimulatedCloud:
    def __init__(self, now: Callable[[], float], faults: Faults) -> None:
        self._now, self._faults = now, faults
        self.by_id: dict[str, SimulatedGroup] = {}
        self.on_launch: Callable[[SimulatedGroup, Instance], None] = lambda group, instance: None
        # Told who ended it: "autoscaler", "scale-in", "rebalance" or "interruption".
        self.on_end: Callable[[Instance, str], None] = lambda instance, by: None
        self.launches = 0
        self.decrements: Counter[str] = Counter()
        self._serial = itertools.count(1)
        self._vanish_at: dict[tuple[str, str], float] = {}

    def groups(self) -> tuple[Group, ...]:
        self._faults.read("groups")
        return tuple(group.describe() for group in self.by_id.values())

    def group(self, group_id: str) -> Group:
        self._faults.read("group")
        if group_id not in self.by_id:
            raise ObservationError(f"there is no group {group_id}")
        return self.by_id[group_id].describe()

    def set_desired(self, group_id: str, desired: int) -> None:
        with self._faults.write("set_desired"):
            group = self._existing(group_id)
            if not group.min_size <= desired <= group.max_size:
                raise ActionError(f"desired capacity {desired} is outside {group.min_size}..{group.max_size}")
            group.desired = desired
            self._reconcile(group)

    def shield(self, group_id: str, instance_ids: Sequence[str], *, shielded: bool) -> None:
        with self._faults.write("shield"):
            group = self._existing(group_id)
            if strangers := set(instance_ids) - {instance.id for instance in group.alive}:
                raise ActionError(f"{min(strangers)} is not in service in {group_id}")
            for instance_id in instance_ids:
                self.change(instance_id, shielded=shielded)
            self._reconcile(group)

    def terminate(self, group_id: str, instance_id: str, *, decrement: bool) -> None:
        with self._faults.write("terminate"):
            group = self._existing(group_id)
            instance = group.instances.get(instance_id)
            if instance is None or instance.lifecycle is Lifecycle.ASIDE:
                raise ActionError(f"{instance_id} is not in {group_id}")
            if decrement:
                if group.desired - instance.weight < group.min_size:
                    raise ActionError(f"terminating {instance_id} would take {group_id} below its MinSize")
                # Nobody has confirmed that AWS refuses a second decrement, so assume the worst.
                group.desired -= instance.weight
                self.decrements[instance_id] += 1
            self._end(group, instance, "autoscaler")
            self._reconcile(group)

    def mark_stale(self, instance_ids: Sequence[str], *, stale: bool) -> None:
        with self._faults.write("mark_stale"):
            for instance_id in instance_ids:
                self.change(instance_id, stale=stale)

    def launch(self, group: SimulatedGroup, *, launched: float | None = None, zone: str | None = None) -> Instance:
        """Start an instance, leaving the desired capacity as it is."""
        serial = next(self._serial)
        instance = Instance(
            id=f"i-{serial:08x}",
            weight=group.weight,
            launched=self._now() if launched is None else launched,
            type=group.instance_type,
            zone=zone or self._emptiest_zone(group),
            address=f"10.{serial >> 16 & 255}.{serial >> 8 & 255}.{serial & 255}",
            shielded=group.shields_new_instances,
            price=group.price,
        )
        group.put(instance.id, instance)
        self.on_launch(group, instance)
        return instance

    def change(self, instance_id: str, **changes: object) -> None:
        group = self._group_of(instance_id)
        group.put(instance_id, structs.replace(group.instances[instance_id], **changes))

    def interrupt(self, instance_id: str) -> None:
        """Take an instance back, as the spot market does."""
        group = self._group_of(instance_id)
        self._end(group, group.instances[instance_id], "interruption")

    def tick(self) -> None:
        now = self._now()
        for group_id, instance_id in [key for key, time in self._vanish_at.items() if time <= now]:
            del self._vanish_at[group_id, instance_id]
            self.by_id[group_id].put(instance_id, None)
        for group in self.by_id.values():
            self._reconcile(group)
            self._rebalance(group)

    def _existing(self, group_id: str) -> SimulatedGroup:
        if group_id not in self.by_id:
            raise ActionError(f"there is no group {group_id}")
        return self.by_id[group_id]

    def _group_of(self, instance_id: str) -> SimulatedGroup:
        return next(group for group in self.by_id.values() if instance_id in group.instances)

    @staticmethod
    def _zone_counts(group: SimulatedGroup) -> Counter[str]:
        return Counter(instance.zone for instance in group.alive)

    def _emptiest_zone(self, group: SimulatedGroup) -> str:
        return min(group.zones, key=self._zone_counts(group).__getitem__) if group.zones[1:] else group.zones[0]

    def _can_launch(self, group: SimulatedGroup) -> bool:
        return not (group.launch_suspended or group.launches_hang or group.launch_error)

    def _reconcile(self, group: SimulatedGroup) -> None:
        if group.fulfilled == group.desired:
            return
        while group.fulfilled < group.desired and self._can_launch(group):
            self.launch(group)
            self.launches += 1
            group.last_failure = None
        retries = group.last_failure is None or self._now() - group.last_failure.time >= _LAUNCH_RETRY_SECONDS
        if group.fulfilled < group.desired and group.launch_error and retries:
            group.last_failure = LaunchFailure(self._now(), group.launch_error)
        if group.fulfilled > group.desired:
            # Oldest first, as the default termination policy tends to, and so the likeliest to be busy.
            for instance in group.alive:
                if not instance.shielded and group.fulfilled - instance.weight >= group.desired:
                    self._end(group, instance, "scale-in")

    def _rebalance(self, group: SimulatedGroup) -> None:
        if not group.rebalances or not self._can_launch(group):
            return
        counts = self._zone_counts(group)
        fullest, emptiest = max(group.zones, key=counts.__getitem__), min(group.zones, key=counts.__getitem__)
        victims = [instance for instance in group.alive if instance.zone == fullest and not instance.shielded]
        if counts[fullest] - counts[emptiest] > 1 and victims:
            self.launch(group, zone=emptiest)
            self._end(group, victims[0], "rebalance")

    def _end(self, group: SimulatedGroup, instance: Instance, by: str) -> None:
        if instance.alive:
            self.change(instance.id, lifecycle=Lifecycle.TERMINATING)
            self._vanish_at[group.id, instance.id] = self._now() + group.terminate_seconds
            self.on_end(instance, by)
