"""The signal interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from msgspec import Struct

from clusterman.core.metrics import MetricType, Point
from clusterman.core.resources import Request, Resources


class PoolView(Struct, frozen=True, kw_only=True):
    cluster: str
    name: str
    total: Resources  # allocatable on the nodes that take pods
    allocated: Resources
    pending: Resources  # of the unschedulable pods that a node of this pool could hold
    rejected: Resources  # of recently rejected pods, where the pool counts them
    target: int
    margin: float


class SignalContext(Struct, frozen=True, kw_only=True):
    now: float  # epoch seconds; in a simulation, not the wall clock
    parameters: Mapping[str, Any]
    metrics: Mapping[str, Sequence[Point]]
    pool: PoolView
    horizon_seconds: float = 0  # how far `outlook` should look ahead; 0 while consolidation is off


class Signal(ABC):
    # Whether everything asked for beyond the allocated resources is for pending pods.
    # Such growth goes only to groups that can hold them.
    follows_pending_pods: ClassVar[bool] = False

    # Whether it queries an external system. Its answers are then recorded, and a simulation replays them.
    asks_outside: ClassVar[bool] = False
    # Pods to keep room for, as (count, requests).
    spare_pods: tuple[tuple[int, Resources], ...] = ()

    @abstractmethod
    def evaluate(self, context: SignalContext) -> Request:
        """Returns what the pool needs now. After any exception, the default signal is used."""

    def own_metrics(self) -> "tuple[RequiredMetric, ...]":
        """Returns extra metrics for the next evaluation. If they are missing, removals are not blocked."""
        return ()

    def limits(self, now: float) -> "Limits | None":
        """Returns the limits on the pool that are active now."""
        return None

    def outlook(self, context: SignalContext) -> "Outlook | None":
        """Returns the most that it expects to ask for within `context.horizon_seconds`. It is called after `evaluate`.

        Consolidation leaves room for that. It never makes the pool grow.
        """
        return None

    def close(self) -> None:  # noqa: B027 - most signals hold nothing
        """Releases connections or processes."""


class Limits(Struct, frozen=True, kw_only=True):
    """Temporary limits. They can narrow the pool's own limits, but cannot widen them."""

    why: str
    min_capacity: int | None = None
    max_capacity: int | None = None
    forbid_removals: bool = False


class Outlook(Struct, frozen=True):
    """The highest request, and the highest `min_capacity`, that a signal expects soon."""

    request: Request = Request()
    min_capacity: int = 0


class RequiredMetric(Struct, frozen=True):
    name: str
    type: MetricType
    minute_range: float
    regex: bool = False


class SignalSource(Struct, frozen=True):
    """A signal and its inputs."""

    name: str
    signal: Signal
    parameters: Mapping[str, Any] = {}
    required_metrics: tuple[RequiredMetric, ...] = ()
    app: str | None = None  # whose application metrics it reads; by default the pool's


class SignalSet(Struct, frozen=True):
    """Several signals for one pool, such as one for each application."""

    sources: tuple[SignalSource, ...]
    combine: Literal["sum", "max"] = "sum"
