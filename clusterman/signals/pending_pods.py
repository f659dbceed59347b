from clusterman.core.resources import RESOURCES, Request, Resources
from clusterman.signals.base import Signal, SignalContext


class PendingPodsSignal(Signal):
    """Asks for what is allocated, plus `pending_pods_multiplier` times what is pending."""

    follows_pending_pods = True

    def evaluate(self, context: SignalContext) -> Request:
        pool = context.pool
        extra = pool.pending * context.parameters.get("pending_pods_multiplier", 2) + pool.rejected
        if context.parameters.get("v2") and pool.pending != Resources():
            # Clusterman's v2 adds to the total, so one small pod grows the pool by over half at the default setpoint.
            return Request.of(pool.total + Resources(*(max(pool.margin * pool.total[r], extra[r]) for r in RESOURCES)))
        return Request.of(pool.allocated + extra)
