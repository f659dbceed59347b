"""The drain taint on one node: setting it, timing it, and checking that the drain is still ours."""

import contextlib
from collections.abc import Callable
from typing import Final

from clusterman.actions.context import ActionContext, DrainTimer
from clusterman.actions.task import KeepNodeError
from clusterman.core.drain_lease import DrainLease, lease_of
from clusterman.core.nodes import Node
from clusterman.core.plan import Result
from clusterman.errors import ObservationError

_RENEW_SECONDS: Final = 20


class DrainTaint:
    def __init__(self, context: ActionContext, instance_id: str, name: str, *, exists: bool, leased: bool) -> None:
        """Set `leased` unless the drain belongs to the pool's autoscaler. A scheduler may not support leases."""
        self._context, self._instance_id, self._name = context, instance_id, name
        self._lease_drain = getattr(context.scheduler, "lease_drain", None) if leased else None
        self._lease: DrainLease | None = None
        self.is_set = exists and self._lease_drain is None

    def set(self) -> None:
        context = self._context
        now, elapsed = context.clock.now(), context.elapsed()
        if self._lease_drain:
            self._write_lease(since=now)
        else:
            context.scheduler.taint(self._name, now)
        self.is_set = True
        context.drain_timers[self._instance_id] = DrainTimer(int(now), elapsed - now % 1, elapsed)

    def renew(self) -> None:
        if self._lease and abs(self._context.clock.now() - self._lease.renewed) >= _RENEW_SECONDS:
            self._write_lease(since=None)

    def remove(self, check_allowed: Callable[[], None]) -> bool:
        """Returns False, and leaves the taint, if another process has taken the drain over."""
        scheduler = self._context.scheduler
        # If the read fails, remove the taint anyway: pods may be waiting for the node.
        with contextlib.suppress(ObservationError):
            node = scheduler.node(self._name)
            lease = lease_of(node) if node else None
            ours = lease is not None and self._lease is not None and lease.owner == self._lease.owner
            if lease and not ours and lease.is_active(self._context.clock.now()):
                return False
        check_allowed()
        scheduler.untaint(self._name)
        self._context.drain_timers.pop(self._instance_id, None)
        return True

    @property
    def lease_expired(self) -> bool:
        """Whether the autoscaler may have taken the drain over."""
        return self._lease is not None and not self._lease.is_active(self._context.clock.now())

    def read_node(self) -> Node:
        """Raises KeepNodeError if the node has gone, or if its drain is no longer ours."""
        node = self._context.scheduler.node(self._name)
        if node is None or node.instance_id not in (None, self._instance_id):
            raise KeepNodeError(Result.CALLED_OFF, "it has left the cluster", untaint=False)
        if node.draining_since is None:
            # After our lease expired, the autoscaler may have done this. Otherwise a person did, and meant it.
            result = Result.CALLED_OFF if self.lease_expired else Result.DEFERRED
            raise KeepNodeError(result, "its taint was removed", untaint=bool(node.stages))
        lease = lease_of(node)
        if self._lease:
            ours = lease is not None and lease.owner == self._lease.owner
        else:
            ours = lease is None or not lease.is_active(self._context.clock.now())
        if not ours:
            raise KeepNodeError(Result.CALLED_OFF, "another process is draining it", untaint=False)
        return node

    def timer(self, node: Node) -> DrainTimer:
        """The wall clock is used once, for the age of a taint that this process did not set."""
        context, since = self._context, node.draining_since or 0
        timer = context.drain_timers.get(self._instance_id)
        if timer is None or timer.since != since:
            elapsed, age = context.elapsed(), max(context.clock.now() - since, 0)
            timer = context.drain_timers[self._instance_id] = DrainTimer(since, elapsed - age, elapsed)
        return timer

    def _write_lease(self, since: float | None) -> None:
        assert self._lease_drain
        lease = DrainLease(self._context.lease_owner, int(self._context.clock.now()))
        self._lease_drain(self._name, lease, since)
        self._lease = lease
