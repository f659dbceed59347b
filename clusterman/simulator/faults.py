"""Faults to inject into the simulated world's calls."""

import contextlib
import random
from collections import deque
from collections.abc import Callable, Iterator
from enum import Enum, auto

from clusterman.errors import ActionError, ObservationError, UnconfirmedError


class Fault(Enum):
    REFUSED = auto()  # a throttle or a denial: nothing happened
    LOST_REQUEST = auto()  # nothing happened, and no answer came
    LOST_REPLY = auto()  # it happened, and no answer came
    CRASH = auto()  # the autoscaler dies, just after the call took effect


class Crash(BaseException):
    """Like a kill, it passes every handler."""


class Faults:
    def __init__(self, seed: int = 0) -> None:
        self._random = random.Random(seed)
        self.rates: dict[Fault, float] = {}  # the chance of each, at every call
        self.calls: deque[str] = deque(maxlen=10_000)  # the latest writes, in order
        self._scripted: dict[str, deque[Fault]] = {}
        self._hooks: dict[str, Callable[[], object]] = {}

    def inject(self, call: str, fault: Fault, times: int = 1) -> None:
        self._scripted.setdefault(call, deque()).extend([fault] * times)

    def before(self, call: str, hook: Callable[[], object]) -> None:
        """Run `hook` once, just before the next such call, to stage a race."""
        self._hooks[call] = hook

    def clear(self) -> None:
        self.rates, self._scripted = {}, {}

    def read(self, call: str) -> None:
        fault = self._draw(call)
        if fault is Fault.CRASH:
            raise Crash
        if fault is not None:
            raise ObservationError(f"{call} was throttled")

    @contextlib.contextmanager
    def write(self, call: str) -> Iterator[None]:
        fault = self._draw(call)
        if fault is Fault.REFUSED:
            raise ActionError(f"{call} was throttled")
        if fault is not Fault.LOST_REQUEST:
            self.calls.append(call)
            yield
        if fault is Fault.CRASH:
            raise Crash
        if fault is not None:
            raise UnconfirmedError(f"{call} got no answer")

    def _draw(self, call: str) -> Fault | None:
        if hook := self._hooks.pop(call, None):
            hook()
        if scripted := self._scripted.get(call):
            return scripted.popleft()
        return next((fault for fault, rate in self.rates.items() if self._random.random() < rate), None)
