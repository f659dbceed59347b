"""Chooses the action for a notice."""

import logging
import math
from typing import Final

from clusterman.actions.drain import Drain
from clusterman.actions.evacuation import FORCE_DELETE_SECONDS, Evacuation
from clusterman.actions.task import Task
from clusterman.core.drain_lease import lease_of
from clusterman.core.groups import Instance
from clusterman.core.matching import NodeFinder
from clusterman.core.nodes import Node
from clusterman.core.notices import Kind, Notice
from clusterman.core.plan import Lowering, Reason, Removal
from clusterman.core.protection import protection_of
from clusterman.core.reasons import ReasonCode
from clusterman.errors import ActionError, ObservationError, StorageError
from clusterman.interruptions.instance_index import Location, ServedPool

logger = logging.getLogger(__name__)

_DAY: Final = 86400
# Used if an Inbox gives a spot warning without a deadline.
_DEFAULT_WARNING_SECONDS: Final = 120
# If an instance is still in service this long after its notice, the cloud did not terminate it.
_EXPIRY_SECONDS: Final = 900
# After a group refuses to terminate, requests for its nodes that have pods wait this long.
_REFUSAL_SECONDS: Final = 7200


def action_for(notice: Notice, location: Location, nodes: NodeFinder, doubts: tuple[str, ...]) -> Task | str:
    """Returns the action, or the reason why none is needed. Raises ObservationError if that is not known yet."""
    pool, instance = location.pool, location.instance
    if notice.kind is Kind.TEST:
        return "it is only a test"
    if instance is None:
        return "the instance no longer exists"
    if notice.kind in (Kind.SPOT, Kind.REBALANCE) and not pool.spot_warnings:
        return "the pool's process_spot_warnings is off"
    age = pool.context.clock.now() - notice.time
    if instance.alive and age > _lifetime(notice, pool):
        return "the notice has expired, and the instance still runs"
    node = nodes.find(instance)
    if location.doubt and (node is None or notice.kind in (Kind.DRAIN, Kind.REBALANCE)):
        raise ObservationError(location.doubt)
    if node is None and doubts:
        raise ObservationError(doubts[0])
    if notice.kind in (Kind.DRAIN, Kind.REBALANCE):
        protection = instance.protection or (node and protection_of(node, pool.draining))
        if protection:
            return f"it is protected: {protection}"
    if notice.kind is Kind.DRAIN:
        if cause := _drain_must_wait(notice, location, node):
            raise ObservationError(cause)
        return _drain(location, instance, node)
    if node is None:
        if instance.alive and notice.kind is not Kind.HOOK and age < _EXPIRY_SECONDS:
            raise ObservationError("the instance has no node yet")
        return "the instance has no node"
    if notice.kind is Kind.SCHEDULED and node.interrupted:
        return "its node is already being replaced"
    return Evacuation(
        pool.context, instance.id, location.group, node.name, pool.draining.turned_on(), _seconds_left(notice, pool)
    )


def _seconds_left(notice: Notice, pool: ServedPool) -> float | None:
    deadline = notice.deadline
    if deadline is None and notice.kind is Kind.SPOT:
        deadline = notice.time + _DEFAULT_WARNING_SECONDS
    if deadline is not None:
        # If our clock is behind, the notice still gives no more time than it did when it was sent.
        return deadline - max(pool.context.clock.now(), notice.time)
    # A hook waits for us, so the pods get the full time even if the message was delayed.
    return pool.draining.timeout_seconds + FORCE_DELETE_SECONDS if notice.kind is Kind.HOOK else None


def _lifetime(notice: Notice, pool: ServedPool) -> float:
    """Returns the age at which a notice expires. A drain request expires because the pool changes over time."""
    if notice.kind is Kind.DRAIN:
        return min(max(pool.draining.timeout_seconds, _EXPIRY_SECONDS), _DAY)
    return math.inf if notice.kind in (Kind.REBALANCE, Kind.SCHEDULED) else _EXPIRY_SECONDS


def _drain(location: Location, instance: Instance, node: Node | None) -> Drain:
    pool = location.pool
    group = pool.context.cloud.group(location.group)
    running = any(other.id == instance.id for other in group.alive)
    if node and running and group.fulfilled - instance.weight < group.desired:
        # The sender wants a replacement. Without the mark, a daemon would count the drain as a scale-down.
        try:
            pool.context.cloud.mark_stale([instance.id], stale=True)
        except ActionError as error:
            logger.warning("%s", error)
    removal = Removal(
        instance.id,
        node.name if node else None,
        location.group,
        instance.weight,
        Lowering.REPLACE,  # the sender lowers the desired capacity, if it wants that
        Reason(ReasonCode.QUEUED, "a drain request on a queue asks for it"),
        tuple(pod.uid for pod in node.load.tasks) if node else (),
    )
    return Drain(pool.context.with_guard(lambda: _paused(pool)), removal, pool.draining.turned_on(), leased=True)


def _drain_must_wait(notice: Notice, location: Location, node: Node | None) -> str | None:
    pool, group = location.pool, location.group
    context, now = pool.context, pool.context.clock.now()
    if cause := _paused(pool):
        return cause
    if node is None:
        return None
    if (lease := lease_of(node)) and lease.owner != context.lease_owner and lease.is_active(now):
        return "another process is draining its node"
    if node.draining_since is not None and lease is None:
        # The autoscaler's drains have no lease. If it has died, take the drain over before the request expires.
        recent = 0 <= now - node.draining_since < pool.draining.timeout_seconds
        if recent and now - notice.time < _lifetime(notice, pool) / 2:
            return "the autoscaler is draining its node"
    if node.load.tasks and (refusal := _refusal(pool, group)):
        return f"{group} cannot terminate instances: {refusal}"
    return None


def _refusal(pool: ServedPool, group: str) -> str | None:
    """Returns the error of a recent attempt to terminate, by this process or by the autoscaler."""
    context = pool.context
    if refusal := context.terminations.refusal_after(group, context.elapsed() - _REFUSAL_SECONDS):
        return refusal
    stored = pool.store.memory().refusals.get(group)
    return stored.cause if stored and abs(context.clock.now() - stored.since) < _REFUSAL_SECONDS else None


def _paused(pool: ServedPool) -> str | None:
    try:
        pause = pool.store.pause(pool.context.clock.now())
    except StorageError as error:
        return f"it is unknown whether {pool.id.pool} is paused: {error}"
    return f"{pool.id.pool} is {pause}" if pause else None
