"""Several pools in one simulated world, run as one process runs them."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Final

from clusterman.autoscaler import Autoscaler
from clusterman.core.groups import Group, LaunchResult
from clusterman.core.offerings import Launch
from clusterman.core.policy import Policy
from clusterman.core.record import PoolId, Record
from clusterman.cycle.coordinator import Coordinator
from clusterman.pool_manager import PoolManager
from clusterman.ports import Scheduler, Store
from clusterman.readings import Signals
from clusterman.simulator.direct import LaunchingCloud
from clusterman.simulator.store import MemoryStore
from clusterman.simulator.world import World

_FOLLOW_UP_SECONDS: Final = 2


class OwnGroups:
    """The cloud as one pool sees it."""

    def __init__(self, cloud: LaunchingCloud, ids: Collection[str]) -> None:
        self._cloud, self._ids = cloud, ids

    def groups(self) -> tuple[Group, ...]:
        return tuple(group for group in self._cloud.groups() if group.id in self._ids)

    def group(self, group_id: str) -> Group:
        return self._cloud.group(group_id)

    def set_desired(self, group_id: str, desired: int) -> None:
        self._cloud.set_desired(group_id, desired)

    def shield(self, group_id: str, instance_ids: Sequence[str], *, shielded: bool) -> None:
        self._cloud.shield(group_id, instance_ids, shielded=shielded)

    def terminate(self, group_id: str, instance_id: str, *, decrement: bool) -> None:
        self._cloud.terminate(group_id, instance_id, decrement=decrement)

    def mark_stale(self, instance_ids: Sequence[str], *, stale: bool) -> None:
        self._cloud.mark_stale(instance_ids, stale=stale)

    def launch(self, launch: Launch) -> LaunchResult:
        return self._cloud.launch(launch)


@dataclass
class SharedPool:
    id: PoolId
    groups: Collection[str]
    policy: Policy
    signal: Signals | None = None
    default_signal: Signals | None = None
    period_seconds: float = 60
    store: Store = field(default_factory=MemoryStore)
    scheduler: Scheduler | None = None  # by default, the world's cluster
    hung: bool = False  # it runs no cycle and no action


class SharedWorld:
    """The groups' nodes must be labelled with their pools. Each pool's first cycle is due at once."""

    def __init__(self, world: World, pools: Sequence[SharedPool]) -> None:
        """Make a new one to simulate a restart."""
        self.world, self.pools = world, {pool.id.pool: pool for pool in pools}
        self.coordinator = Coordinator(world.monotonic)
        self.on_record: Callable[[Record], object] = lambda record: None
        self.autoscalers = {name: self._build(pool) for name, pool in self.pools.items()}
        self.cycle_due = dict.fromkeys(self.pools, world.monotonic())
        self._growth_due: dict[str, float] = {}

    def run(self, seconds: float) -> None:
        """Runs the cycles and the actions that are due before that much time has passed."""
        now = self.world.monotonic
        end = now() + seconds
        while now() < end - 1e-6:
            self.coordinator.release()
            delay = min((self._step(name) for name, pool in self.pools.items() if not pool.hung), default=math.inf)
            if delay > 0 and not any(self._growth_due.get(name, math.inf) <= now() for name in self._awake()):
                self.world.sleep(max(min(delay, end - now()), 0))

    def wake(self, name: str, after: float = 0) -> None:
        self._growth_due[name] = min(self._growth_due.get(name, math.inf), self.world.monotonic() + after)

    def close(self) -> None:
        for autoscaler in self.autoscalers.values():
            autoscaler.close()

    def _awake(self) -> list[str]:
        return [name for name, pool in self.pools.items() if not pool.hung]

    def _step(self, name: str) -> float:
        """Returns the seconds until the pool has more to do."""
        autoscaler, now = self.autoscalers[name], self.world.monotonic
        periodic = now() >= self.cycle_due[name] - 1e-6
        if periodic or now() >= self._growth_due.get(name, math.inf) - 1e-6:
            self._growth_due.pop(name, None)
            while now() >= self.cycle_due[name] - 1e-6:
                self.cycle_due[name] += self.pools[name].period_seconds
            (self._periodic if periodic else self._grow)(name)
        delay = autoscaler.manager.advance()
        if autoscaler.manager.take_shortfall():
            self.wake(name, _FOLLOW_UP_SECONDS)
        return min(delay, self.cycle_due[name] - now(), self._growth_due.get(name, math.inf) - now())

    def _periodic(self, name: str) -> None:
        self.on_record(self.autoscalers[name].run())

    def _grow(self, name: str) -> None:
        self.on_record(self.autoscalers[name].run(growth_only=True))

    def _build(self, pool: SharedPool) -> Autoscaler:
        world, name = self.world, pool.id.pool
        manager = PoolManager(OwnGroups(world.cloud, pool.groups), pool.scheduler or world.cluster, world)
        seat = self.coordinator.seat(name, pool.period_seconds, lambda: self.wake(name))
        return Autoscaler(
            pool.id, pool.policy, manager, pool.store, signal=pool.signal, default_signal=pool.default_signal, seat=seat
        )
