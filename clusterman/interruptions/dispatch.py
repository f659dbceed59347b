"""What each notice calls for."""

import logging
import math
from typing import Final

from clusterman.actions.drain import Drain
from clusterman.actions.evacuation import LAST_CALL_SECONDS, Evacuation
from clusterman.actions.task import ActionContext, Task
from clusterman.core.groups import Instance
from clusterman.core.matching import NodeFinder
from clusterman.core.nodes import Node
from clusterman.core.notices import Kind, Notice
from clusterman.core.plan import Lowering, Reason, Removal
from clusterman.core.protection import protection_of
from clusterman.core.reasons import ReasonCode
from clusterman.errors import ActionError, ObservationError, StorageError
from clusterman.interruptions.instance_index import Place, ServedPool

logger = logging.getLogger(__name__)

_DAY: Final = 86400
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
    age = pool.context.clock.now() - notice.time
    if instance.alive and age > _lifetime(notice, pool):
        return "the instance has outlived the notice"
    node = nodes.find(instance)
    if node is None and doubts:
        raise ObservationError(doubts[0])
    if notice.kind in (Kind.DRAIN, Kind.REBALANCE):
        protection = instance.protection or (node and protection_of(node, pool.draining.mode))
        if protection:
            return f"it is protected: {protection}"
    if notice.kind is Kind.DRAIN:
        return _drain(place, instance, node)
    if node is None:
        if instance.alive and notice.kind is not Kind.HOOK and age < _LAPSED_SECONDS:
            raise ObservationError("the instance has no node yet")
        return "the instance has no node"
    deadline = {
        Kind.SPOT: notice.time + _SPOT_NOTICE_SECONDS,
        # A hook waits for us, so a message that was delayed takes no time from the pods.
        Kind.HOOK: pool.context.clock.now() + pool.draining.timeout_seconds + LAST_CALL_SECONDS,
    }.get(notice.kind)
    return Evacuation(pool.context, instance.id, place.group, node.name, pool.draining.mode, deadline)


def _lifetime(notice: Notice, pool: ServedPool) -> float:
    """A request that has lain on its queue was made for a pool that has changed since."""
    if notice.kind is Kind.DRAIN:
        return min(max(pool.draining.timeout_seconds, _LAPSED_SECONDS), _DAY)
    return math.inf if notice.kind is Kind.REBALANCE else _LAPSED_SECONDS


def _drain(place: Place, instance: Instance, node: Node | None) -> Drain:
    pool = place.pool
    if cause := _paused(pool):
        raise ObservationError(cause)
    group = pool.context.cloud.group(place.group)
    if node and group.fulfilled - instance.weight < group.desired:
        # Its sender wants it replaced. A daemon that saw only the taint would call the drain off.
        try:
            pool.context.cloud.mark_stale([instance.id], stale=True)
        except ActionError as error:
            logger.warning("%s", error)
    context = ActionContext(pool.context.cloud, pool.context.scheduler, pool.context.clock)
    context.vetoes = [lambda: _paused(pool), *pool.context.vetoes]
    removal = Removal(
        instance.id,
        node.name if node else None,
        place.group,
        instance.weight,
        Lowering.REPLACE,  # any lowering was the sender's to do
        Reason(ReasonCode.QUEUED, "a queue asks for it"),
        tuple(pod.uid for pod in node.load.tasks) if node else (),
    )
    return Drain(context, removal, pool.draining.turned_on())


def _paused(pool: ServedPool) -> str | None:
    try:
        pause = pool.store.pause(pool.context.clock.now())
    except StorageError as error:
        return f"it is unknown whether {pool.id.pool} is paused: {error}"
    return f"{pool.id.pool} is {pause}" if pause else None
