"""Asks a pool's signals, combines their answers, and falls back to the default signal."""

from collections.abc import Iterable

from msgspec import Struct

from clusterman.core.metrics import MetricType, Point, Sample
from clusterman.core.plan import Reason, Share
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import PoolId
from clusterman.core.resources import LARGEST_REQUEST, Request
from clusterman.core.snapshot import Reading
from clusterman.errors import SignalError
from clusterman.history import required_series
from clusterman.planner.pool.state import PoolState
from clusterman.ports import Store
from clusterman.signals import PoolView, Signal, SignalContext, SignalSet, SignalSource
from clusterman.signals.recorded import recording_name

Signals = Signal | SignalSource | SignalSet


class Answer(Struct, frozen=True):
    source: SignalSource
    context: SignalContext | None
    request: Request | None
    error: str | None = None
    doubts: tuple[Reason, ...] = ()


def as_set(signals: Signals) -> SignalSet:
    if isinstance(signals, Signal):
        signals = SignalSource(type(signals).__name__, signals)
    return SignalSet((signals,)) if isinstance(signals, SignalSource) else signals


class SignalReader:
    def __init__(self, pool: PoolId, store: Store, own: Signals | None, default: Signals) -> None:
        self._pool, self._store = pool, store
        self._sets = [as_set(signals) for signals in (own, default) if signals is not None]
        self.spare_pods = tuple(spare for source in self._sets[0].sources for spare in source.signal.spare_pods)
        self.answers: list[Answer] = []

    def read(self, state: PoolState, *, growth_only: bool) -> Reading:
        """A growth-only cycle asks only the signals that follow pending pods. It reuses the other answers."""
        earlier = (
            {id(a.source): a for a in self.answers if not a.source.signal.follows_pending_pods} if growth_only else {}
        )
        self.answers, totals, doubts = [], [], list[Reason]()
        for signals in self._sets:
            answers = [earlier.get(id(source)) or self._ask(source, state) for source in signals.sources]
            self.answers += answers
            totals.append(_combined((answer.request for answer in answers), signals.combine))
            then = "nothing is removed" if signals is self._sets[-1] else "the default signal is used"
            for answer in answers:
                doubts += answer.doubts
                if answer.error:
                    doubts.append(
                        Reason(
                            ReasonCode.SIGNAL_FAILED, f"signal {answer.source.name} failed, so {then}: {answer.error}"
                        )
                    )
            if not any(answer.error for answer in answers):
                break

        answered = [answer.source for answer in self.answers if not answer.error]
        limits = [limit for source in self._sets[0].sources if (limit := source.signal.limits(state.now))]
        doubts += [Reason(ReasonCode.REMOVALS_FORBIDDEN, limit.why) for limit in limits if limit.forbid_removals]
        return Reading(
            signal=", ".join(source.name for source in answered) or self.answers[-1].source.name,
            request=_combined(totals, "max"),
            doubts=tuple(doubts),
            follows_pods=bool(answered) and all(source.signal.follows_pending_pods for source in answered),
            shares=tuple(Share(answer.source.name, answer.request) for answer in self.answers),
            notes=tuple(Reason(ReasonCode.SIGNAL_LIMITS, limit.why) for limit in limits if not limit.forbid_removals),
            min_capacity=max((limit.min_capacity for limit in limits if limit.min_capacity is not None), default=None),
            max_capacity=min((limit.max_capacity for limit in limits if limit.max_capacity is not None), default=None),
        )

    def recordings(self, now: float) -> list[Sample]:
        """Returns the answers that must be stored, because a simulation cannot compute them."""
        return [
            Sample(
                MetricType.APP,
                f"{self._pool.pool},{recording_name(answer.source.name)}",
                int(now),
                answer.request.stated(),
            )
            for answer in self.answers
            if answer.request is not None and answer.source.signal.asks_outside
        ]

    def close(self) -> None:
        self.answers = []
        for signals in self._sets:
            for source in signals.sources:
                source.signal.close()

    def _ask(self, source: SignalSource, state: PoolState) -> Answer:
        context, doubts = None, list[Reason]()
        try:
            context = self._context(source, state, doubts)
            request = source.signal.evaluate(context)
            if not isinstance(request, Request):
                raise SignalError(f"it returned {type(request).__name__}, not a Request")
        except Exception as error:  # a signal may be the user's own code
            cause = str(error) if isinstance(error, SignalError) else f"{type(error).__name__}: {error}"
            return Answer(source, context, None, cause or "it gave no reason")
        return Answer(source, context, request, doubts=tuple(doubts))

    def _context(self, source: SignalSource, state: PoolState, doubts: list[Reason]) -> SignalContext:
        metrics: dict[str, list[Point]] = {}
        for metric in (*source.required_metrics, *source.signal.own_metrics()):
            found = required_series(self._store, self._pool, source.app or self._pool.pool, metric, state.now)
            metrics |= found
            if metric in source.required_metrics and not any(found.values()):
                message = (
                    f"signal {source.name} requires {metric.name}, which has no value in {metric.minute_range:g} min"
                )
                doubts.append(Reason(ReasonCode.MISSING_METRICS, message))
        view = PoolView(
            cluster=self._pool.cluster,
            name=self._pool.pool,
            total=state.total,
            allocated=state.allocated,
            pending=state.pending,
            rejected=state.rejected,
            target=state.target,
            margin=state.policy.target_capacity_margin,
        )
        return SignalContext(now=state.now, parameters=source.parameters, metrics=metrics, pool=view)


def _combined(requests: Iterable[Request | None], how: str) -> Request:
    """Combines each resource separately. A null amount is ignored."""
    given = [request for request in requests if request is not None]
    if len(given) == 1:
        return given[0]
    totals: dict[str, float] = {}
    for request in given:
        for name, amount in request.stated().items():
            so_far = totals.get(name, 0)
            totals[name] = min(so_far + amount, LARGEST_REQUEST) if how == "sum" else max(so_far, amount)
    return Request(**totals)
