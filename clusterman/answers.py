"""Asks one signal for its answer."""

import threading
from typing import Final

from msgspec import Struct

from clusterman.bounded import Bounded
from clusterman.core.metrics import Point
from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import PoolId
from clusterman.core.resources import Request
from clusterman.errors import SignalError
from clusterman.history import required_series
from clusterman.ports import Store
from clusterman.signals import Outlook, PendingPodsSignal, PoolView, SignalContext, SignalSource
from clusterman.signals.child import ChildSignal
from clusterman.signals.plugins import outlook_safely

_BRIEF_SECONDS: Final = 0.1


class Answer(Struct, frozen=True):
    source: SignalSource
    context: SignalContext | None
    request: Request | None
    error: str | None = None
    doubts: tuple[Reason, ...] = ()
    outlook: Outlook | None = None


class Asker:
    """Its methods may be called from several threads. The signal itself is used by one at a time."""

    def __init__(self, pool: PoolId, store: Store, source: SignalSource) -> None:
        self._pool, self._store, self.source = pool, store, source
        self._in_use, self._must_close = threading.Lock(), False
        self._briefly = Bounded(_BRIEF_SECONDS)

    def ask(self, view: PoolView, now: float, horizon: float = 0) -> Answer:
        try:
            with self._in_use:
                return self._evaluate(view, now, horizon)
        finally:
            self._close_if_due()

    def ask_briefly(self, view: PoolView, now: float, horizon: float = 0) -> Answer | None:
        """Returns None if the signal is busy or slow."""
        if isinstance(self.source.signal, PendingPodsSignal):  # it has no state, and cannot block
            return self._evaluate(view, now, horizon)
        try:
            return None if self._in_use.locked() else self._briefly(lambda: self.ask(view, now, horizon))
        except TimeoutError:
            return None

    def close(self) -> None:
        """Does not wait for a running evaluation. The signal is closed when that ends."""
        self._must_close = True
        if self._in_use.locked() and isinstance(self.source.signal, ChildSignal):
            self.source.signal.interrupt()
        self._close_if_due()

    def _close_if_due(self) -> None:
        if self._must_close and self._in_use.acquire(blocking=False):
            try:
                self._must_close = False
                self.source.signal.close()
            finally:
                self._in_use.release()

    def _evaluate(self, view: PoolView, now: float, horizon: float) -> Answer:
        source, context = self.source, None
        try:
            metrics, doubts = self._metrics(now)
            context = SignalContext(
                now=now, parameters=source.parameters, metrics=metrics, pool=view, horizon_seconds=horizon
            )
            request = source.signal.evaluate(context)
            if not isinstance(request, Request):
                raise SignalError(f"it returned {type(request).__name__}, not a Request")
        except Exception as error:  # a signal may be the user's own code
            cause = str(error) if isinstance(error, SignalError) else f"{type(error).__name__}: {error}"
            return Answer(source, context, None, cause or "it gave no reason")
        outlook = None
        try:
            outlook = outlook_safely(source.signal, context)
        except SignalError as error:
            message = f"outlook() of signal {source.name} failed, so nothing is removed: {error}"
            doubts.append(Reason(ReasonCode.SIGNAL_FAILED, message))
        return Answer(source, context, request, doubts=tuple(doubts), outlook=outlook)

    def _metrics(self, now: float) -> tuple[dict[str, list[Point]], list[Reason]]:
        source, metrics, doubts = self.source, dict[str, list[Point]](), []
        for metric in (*source.required_metrics, *source.signal.own_metrics()):
            found = required_series(self._store, self._pool, source.app or self._pool.pool, metric, now)
            metrics |= found
            if metric in source.required_metrics and not any(found.values()):
                message = (
                    f"signal {source.name} requires {metric.name}, which has no value in {metric.minute_range:g} min"
                )
                doubts.append(Reason(ReasonCode.MISSING_METRICS, message))
        return metrics, doubts
