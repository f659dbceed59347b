"""Simulated Auto Scaling groups. Like real ones, they refuse invalid calls, and terminate busy instances."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from msgspec import structs

from clusterman.core.groups import Group, Instance, InstanceType, LaunchFailure, Lifecycle
from clusterman.core.resources import CPU, MEMORY, PODS, Amounts, is_extended
from clusterman.core.selectors import Labels, Taint
from clusterman.core.zones import ZoneRule
from clusterman.errors import ActionError, ObservationError
from clusterman.simulator.faults import Faults

_LAUNCH_RETRY_SECONDS = 60
_ZONE_RULE = ZoneRule(rebalancer="AZRebalance")


class Read(StrEnum):
    """The reads that add detail to a group. If one fails, the group is returned with a doubt and older details."""

    TAGS = "DescribeTags"
    INSTANCES = "DescribeInstances"
    ACTIVITIES = "DescribeScalingActivities"


@dataclass
class SimulatedGroup:
    """A group's instances and settings. A scenario may change the settings at any time."""

    id: str
    allocatable: Amounts = field(default_factory=lambda: {CPU: 4000, MEMORY: 16 * 2**30, PODS: 110})
    catalogue: Amounts | None = None  # the instance type's published resources, if they differ from `allocatable`
    instance_type: str = "m5.xlarge"
    weight: int = 1
    price: float | None = None
    min_size: int = 0
    max_size: int = 1000
    zones: tuple[str, ...] = ("zone-a",)
    priority: int = 0
    labels: Labels = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    shields_new_instances: bool = False  # new instances get scale-in protection
    rebalances: bool = False  # the AZRebalance process is active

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

    rebalance_seconds: float = 0  # from AZRebalance's launch to its termination of an old instance
    failing_read: Read | None = None
    image: str = ""  # of new instances; `SimulatedCloud.set_image` changes it
    extra: int = 0  # weight that Capacity Rebalancing runs above the desired capacity
    upgrading: bool = False  # by its owner, as EKS upgrades a managed node group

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
        upgrading = "it is being upgraded" if self.upgrading else None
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
            cannot_shrink="an instance refresh is running" if self.refreshing else upgrading,
            upgrading=upgrading,
            launch_failure=self.last_failure,
        )


class SimulatedCloud:
    def __init__(self, now: Callable[[], float], faults: Faults) -> None:
        self._now, self._faults = now, faults
        self.by_id: dict[str, SimulatedGroup] = {}
        self.on_launch: Callable[[SimulatedGroup, Instance], None] = lambda group, instance: None
        # The second argument is the cause: "autoscaler", "scale-in", "rebalance", "interruption" or "operator".
        self.on_end: Callable[[Instance, str], None] = lambda instance, by: None
        self.launches = 0
        self.decrements: Counter[str] = Counter()
        self._serial = itertools.count(1)
        self._vanish_at: dict[tuple[str, str], float] = {}
        self._rebalance_at: dict[str, float] = {}  # groups in which AZRebalance has launched, and will terminate
        self._balance_checked: dict[str, Group] = {}
        self.last_known: dict[str, Group] = {}  # what an adapter remembers; clear it to simulate a restart

    def groups(self) -> tuple[Group, ...]:
        delay = self._faults.read("groups")
        groups = tuple(map(self._read, self.by_id.values()))
        self._faults.reply(delay)
        return groups

    def group(self, group_id: str) -> Group:
        delay = self._faults.read("group")
        if group_id not in self.by_id:
            raise ObservationError(f"there is no group {group_id}")
        group = self._read(self.by_id[group_id])
        self._faults.reply(delay)
        return group

    def set_desired(self, group_id: str, desired: int) -> None:
        with self._faults.write("set_desired", group_id):
            group = self._existing(group_id)
            if not group.min_size <= desired <= group.max_size:
                raise ActionError(f"desired capacity {desired} is outside {group.min_size}..{group.max_size}")
            group.desired = desired
            self._reconcile(group)

    def shield(self, group_id: str, instance_ids: Sequence[str], *, shielded: bool) -> None:
        with self._faults.write("shield", group_id):
            group = self._existing(group_id)
            if strangers := set(instance_ids) - {instance.id for instance in group.alive}:
                raise ActionError(f"{min(strangers)} is not in service in {group_id}")
            for instance_id in instance_ids:
                self.change(instance_id, shielded=shielded)
            self._reconcile(group)

    def terminate(self, group_id: str, instance_id: str, *, decrement: bool) -> None:
        with self._faults.write("terminate", group_id):
            group = self._existing(group_id)
            instance = group.instances.get(instance_id)
            if instance is None or instance.lifecycle is Lifecycle.ASIDE:
                raise ActionError(f"{instance_id} is not in {group_id}")
            if decrement:
                if group.desired - instance.weight < group.min_size:
                    raise ActionError(f"terminating {instance_id} would take {group_id} below its MinSize")
                # It is not confirmed that AWS refuses a second decrement for one instance, so assume that it does not.
                group.desired -= instance.weight
                self.decrements[instance_id] += 1
            self._end(group, instance, "autoscaler")
            self._reconcile(group)

    def mark_stale(self, instance_ids: Sequence[str], *, stale: bool) -> None:
        with self._faults.write("mark_stale"):
            if unknown := set(instance_ids).difference(*(group.instances for group in self.by_id.values())):
                raise ActionError(f"there is no instance {min(unknown)}")
            for instance_id in instance_ids:
                self.change(instance_id, stale=stale)

    def launch(self, group: SimulatedGroup, *, launched: float | None = None, zone: str | None = None) -> Instance:
        """Launches an instance without changing the desired capacity."""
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
            image=group.image,
        )
        group.put(instance.id, instance)
        self.on_launch(group, instance)
        return instance

    def change(self, instance_id: str, **changes: object) -> None:
        group = self._group_of(instance_id)
        group.put(instance_id, structs.replace(group.instances[instance_id], **changes))

    def set_image(self, group: SimulatedGroup, image: str) -> None:
        """The instances with another image have then drifted."""
        group.image = image
        for instance in group.alive:
            drift = f"it runs {instance.image or 'its first image'}, and its group now launches {image}"
            self.change(instance.id, drift=None if instance.image == image else drift)

    def interrupt(self, instance_id: str, by: str = "interruption") -> None:
        """Terminates an instance without a call from the autoscaler: a spot interruption, or else an "operator"."""
        group = self._group_of(instance_id)
        self._end(group, group.instances[instance_id], by)

    def tick(self) -> None:
        now = self._now()
        for group_id, instance_id in [key for key, time in self._vanish_at.items() if time <= now]:
            del self._vanish_at[group_id, instance_id]
            self.by_id[group_id].put(instance_id, None)
        for group in self.by_id.values():
            self._reconcile(group)
            self._rebalance(group)

    def _read(self, group: SimulatedGroup) -> Group:
        described = group.describe()
        if group.failing_read:
            described = _with_old_details(described, self.last_known.get(group.id), group.failing_read)
        self.last_known[group.id] = described
        return described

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
        # While AZRebalance waits for its new instance, the group may be one instance above its desired capacity.
        allowed = group.desired + group.extra + (group.weight if group.id in self._rebalance_at else 0)
        while group.fulfilled > allowed and (instance := self._choose_to_terminate(group, allowed)):
            self._end(group, instance, "scale-in")

    def _choose_to_terminate(self, group: SimulatedGroup, least: int) -> Instance | None:
        """The default termination policy: the zone with the most instances, and there the oldest unprotected one."""
        counts = self._zone_counts(group)
        eligible = (i for i in group.alive if not i.shielded and group.fulfilled - i.weight >= least)
        return max(eligible, key=lambda instance: counts[instance.zone], default=None)

    def _rebalance(self, group: SimulatedGroup) -> None:
        """AZRebalance launches in the zone with the fewest instances, and later terminates one in another zone."""
        changed = group.rebalances and not group.extra and self._balance_checked.get(group.id) is not group.describe()
        if changed and group.id not in self._rebalance_at and self._can_launch(group):
            self._balance_checked[group.id] = group.describe()
            counts = self._zone_counts(group)
            emptiest = min(group.zones, key=counts.__getitem__)
            if any(counts[i.zone] - counts[emptiest] > 1 and not i.shielded for i in group.alive):
                self.launch(group, zone=emptiest)
                self._rebalance_at[group.id] = self._now() + group.rebalance_seconds
        if self._rebalance_at.get(group.id, math.inf) <= self._now():
            del self._rebalance_at[group.id]
            if instance := self._choose_to_terminate(group, group.desired):
                self._end(group, instance, "rebalance")

    def _end(self, group: SimulatedGroup, instance: Instance, by: str) -> None:
        if instance.alive:
            self.change(instance.id, lifecycle=Lifecycle.TERMINATING)
            self._vanish_at[group.id, instance.id] = self._now() + group.terminate_seconds
            self.on_end(instance, by)


def _with_old_details(group: Group, known: Group | None, failed: Read) -> Group:
    """The group's size and members are current. What the failed read would add is as it was last seen, or absent."""
    group = structs.replace(group, doubt=f"{failed} failed for {group.id}")
    if failed is Read.ACTIVITIES:
        return structs.replace(group, launch_failure=known.launch_failure if known else None)
    before = {instance.id: instance for instance in known.instances} if known else {}
    instances = []
    for instance in group.instances:
        old = before.get(instance.id) or Instance(instance.id)
        if failed is Read.TAGS:
            instances.append(structs.replace(instance, stale=old.stale, protection=old.protection))
        else:
            instances.append(structs.replace(instance, launched=old.launched, address=old.address))
    return structs.replace(group, instances=tuple(instances))
