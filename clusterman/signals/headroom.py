from clusterman.core.resources import Request, Resources
from clusterman.signals.base import Signal, SignalContext


class HeadroomSignal(Signal):
    """Asks for what is running and pending, plus spare pods of one size. The planner keeps room for them on nodes."""

    def __init__(self, pods: int, shape: Resources) -> None:
        self.spare_pods = ((pods, shape),)

    def evaluate(self, context: SignalContext) -> Request:
        ((pods, shape),) = self.spare_pods
        return Request.of(context.pool.allocated + context.pool.pending + shape * pods)
