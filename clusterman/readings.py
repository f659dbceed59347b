"""Asks a pool's signals, combines their answers, and falls back to the default signal."""

from collections.abc import Callable, Iterable

from clusterman.answers import Answer, Asker
from clusterman.core.metrics import MetricType, Sample
from clusterman.core.plan import Reason, Share
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import PoolId
from clusterman.core.resources import LARGEST_REQUEST, Request, Resources
from clusterman.core.snapshot import Reading
from clusterman.errors import SignalError
from clusterman.planner.pool.state import PoolState
from clusterman.ports import Store
from clusterman.signals import Limits, PoolView, Signal, SignalSet, SignalSource
from clusterman.signals.plugins import limits_safely
from clusterman.signals.recorded import recording_name

__all__ = ["Answer", "SignalReader", "Signals", "as_set"]

Signals = Signal | SignalSource | SignalSet


def as_set(signals: Signals) -> SignalSet:
    if isinstance(signals, Signal):
        signals = SignalSource(type(signals).__name__, signals)
    return SignalSet((signals,)) if isinstance(signals, SignalSource) else signals


class SignalReader:
    """One periodic `read` may run on another thread, while the main thread calls `read_now` or `close`."""

    def __init__(self, pool: PoolId, store: Store, own: Signals | None, default: Signals) -> None:
        self._pool = pool
        self._sets = [as_set(signals) for signals in (own, default) if signals is not None]
        self._askers = {id(source): Asker(pool, store, source) for each in self._sets for source in each.sources}
        self._times_closed = 0
        self.answers: list[Answer] = []  # of the latest `read`

    @property
    def spare_pods(self) -> tuple[tuple[int, Resources], ...]:
        """A class in a child process has none until it has been asked."""
        return tuple(spare for source in self._sets[0].sources for spare in source.signal.spare_pods)

    def read(self, state: PoolState, *, growth_only: bool) -> Reading:
        """A growth-only cycle asks only the signals that follow pending pods. It reuses the other answers."""
        view, times_closed = self._view(state), self._times_closed
        earlier = {id(a.source): a for a in self.answers if growth_only and not a.source.signal.follows_pending_pods}

        def answer_of(source: SignalSource) -> Answer:
            if self._times_closed != times_closed:  # asking would start its process again
                return _awaited(source)
            return earlier.get(id(source)) or self._askers[id(source)].ask(view, state.now, _horizon(state))

        reading, answers = self._combine(answer_of, state.now)
        if self._times_closed == times_closed:
            self.answers = answers
        return reading

    def read_now(self, state: PoolState) -> Reading:
        """Like a growth-only `read`, but it does not wait for a slow signal, or for a signal's first answer."""
        view, earlier = self._view(state), {id(answer.source): answer for answer in self.answers}

        def answer_of(source: SignalSource) -> Answer:
            follows = source.signal.follows_pending_pods
            fresh = self._askers[id(source)].ask_briefly(view, state.now, _horizon(state)) if follows else None
            return fresh or earlier.get(id(source)) or _awaited(source)

        return self._combine(answer_of, state.now)[0]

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
        self._times_closed += 1
        self.answers = []
        for asker in self._askers.values():
            asker.close()

    def _combine(self, answer_of: Callable[[SignalSource], Answer], now: float) -> tuple[Reading, list[Answer]]:
        asked, totals, peaks, doubts = list[Answer](), [], [], list[Reason]()
        for signals in self._sets:
            answers = [answer_of(source) for source in signals.sources]
            asked += answers
            totals.append(_combined((answer.request for answer in answers), signals.combine))
            peaks.append(_combined(map(_peak, answers), signals.combine))
            then = "nothing is removed" if signals is self._sets[-1] else "the default signal is used"
            for answer in answers:
                doubts += answer.doubts
                if answer.error:
                    message = f"signal {answer.source.name} failed, so {then}: {answer.error}"
                    doubts.append(Reason(ReasonCode.SIGNAL_FAILED, message))
            if not any(answer.error for answer in answers):
                break

        answered = [answer.source for answer in asked if answer.request is not None]
        outlooks = [answer.outlook for answer in asked if answer.outlook]
        limits, failures = self._limits(now)
        doubts += failures
        doubts += [Reason(ReasonCode.REMOVALS_FORBIDDEN, limit.why) for limit in limits if limit.forbid_removals]
        reading = Reading(
            signal=", ".join(source.name for source in answered) or asked[-1].source.name,
            request=_combined(totals, "max"),
            doubts=tuple(doubts),
            follows_pods=bool(answered) and all(source.signal.follows_pending_pods for source in answered),
            shares=tuple(Share(a.source.name, a.request, a.outlook.request if a.outlook else None) for a in asked),
            notes=tuple(Reason(ReasonCode.SIGNAL_LIMITS, limit.why) for limit in limits if not limit.forbid_removals),
            min_capacity=max((limit.min_capacity for limit in limits if limit.min_capacity is not None), default=None),
            max_capacity=min((limit.max_capacity for limit in limits if limit.max_capacity is not None), default=None),
            outlook=_combined(peaks, "max") if outlooks else Request(),
            outlook_min_capacity=max((outlook.min_capacity for outlook in outlooks), default=0),
        )
        return reading, asked

    def _limits(self, now: float) -> tuple[list[Limits], list[Reason]]:
        limits, failures = [], []
        for source in self._sets[0].sources:
            try:
                if found := limits_safely(source.signal, now):
                    limits.append(found)
            except SignalError as error:
                message = f"limits() of signal {source.name} failed, so nothing is removed: {error}"
                failures.append(Reason(ReasonCode.SIGNAL_FAILED, message))
        return limits, failures

    def _view(self, state: PoolState) -> PoolView:
        return PoolView(
            cluster=self._pool.cluster,
            name=self._pool.pool,
            total=state.total,
            allocated=state.allocated,
            pending=state.pending,
            rejected=state.rejected,
            target=state.target,
            margin=state.policy.target_capacity_margin,
        )


def _horizon(state: PoolState) -> float:
    consolidation = state.policy.consolidation
    return consolidation.payback_seconds if consolidation.enabled else 0


def _peak(answer: Answer) -> Request | None:
    """A signal without an outlook is expected to go on asking for the same."""
    return _combined((answer.request, answer.outlook.request), "max") if answer.outlook else answer.request


def _awaited(source: SignalSource) -> Answer:
    message = f"signal {source.name} has not answered yet, so nodes are launched only for pending pods"
    return Answer(source, None, None, doubts=(Reason(ReasonCode.SIGNAL_AWAITED, message),))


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
