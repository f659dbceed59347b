"""What each notice calls for."""

from typing import Final

from msgspec import structs

from clusterman.actions.drain import Drain
from clusterman.actions.evacuation import LAST_CALL_SECONDS, Evacuation
from clusterman.actions.task import Means, Task
from clusterman.core.members import NodeFinder
from clusterman.core.nodes import Node
from clusterman.core.notices import Kind, Notice
from clusterman.core.plan import Lowering, Reason, Removal
from clusterman.core.policy import DrainMode
from clusterman.drainer.register import Place, ServedPool
from clusterman.errors import ObservationError, StorageError

_SPOT_NOTICE_SECONDS: Final = 120
# An instance that is still in service this long after its notice was not taken after all.
_LAPSED_SECONDS: Final = 900


def work_for(notice: Notice, place: Place, nodes: NodeFinder, doubts: tuple[str, ...]) -> Task | str:
    """The action, or why none is needed. Raises ObservationError if it is too soon to tell."""
    pool, instance = place.pool, place.instance
    if notice.kind is Kind.TEST:
        return "it is only a test"
    if instance is None:
        return "the instance has gone"
    if notice.kind in (Kind.SPOT, Kind.REBALANCE) and not pool.spot_warnings:
        return "the pool's process_spot_warnings is off"
    lapsed = instance.alive and pool.means.clock.now() - notice.time > _LAPSED_SECONDS
    if notice.kind in (Kind.SPOT, Kind.HOOK) and lapsed:
        return "the instance has outlived the notice"
    node = nodes.find(instance)
    if node is None and doubts:
        raise ObservationError(doubts[0])
    if notice.kind is Kind.DRAIN:
        return _drain(place, node, instance.weight, notice)
    if node is None:
        return "the instance has no node"
    if notice.kind is Kind.REBALANCE and (protection := instance.protection or node.protection):
        return f"the node is protected: {protection}"
    deadline = {
        Kind.SPOT: notice.time + _SPOT_NOTICE_SECONDS,
        # A hook waits for us, so a message that was delayed takes no time from the pods.
        Kind.HOOK: pool.means.clock.now() + pool.draining.timeout_seconds + LAST_CALL_SECONDS,
    }.get(notice.kind)
    return Evacuation(pool.means, instance.id, place.group, node.name, pool.draining.mode, deadline)


def _drain(place: Place, node: Node | None, weight: int, notice: Notice) -> Drain:
    pool = place.pool
    if cause := _paused(pool):
        raise ObservationError(cause)
    means = Means(pool.means.cloud, pool.means.scheduler, pool.means.clock)
    means.vetoes = [lambda: _paused(pool), *pool.means.vetoes]
    # The sender has lowered the group's target already, or wants the instance replaced.
    removal = Removal(
        notice.instance_id,
        node.name if node else None,
        place.group,
        weight,
        Lowering.REPLACE,
        Reason("queued", "a queue asks for it"),
        tuple(pod.uid for pod in node.load.tasks) if node else (),
    )
    mode = DrainMode.EVICT if pool.draining.mode is DrainMode.OFF else pool.draining.mode
    return Drain(means, removal, structs.replace(pool.draining, mode=mode))


def _paused(pool: ServedPool) -> str | None:
    try:
        pause = pool.store.pause(pool.means.clock.now())
    except StorageError as error:
        return f"it is unknown whether {pool.id.pool} is paused: {error}"
    return f"{pool.id.pool} is {pause}" if pause else None
