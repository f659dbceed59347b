"""Faults to inject into the simulated world's calls.

A call is named after its port method, such as "terminate". Store calls have a prefix, as in "store.memory".
"""

import contextlib
import random
from collections import deque
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Final, TypeVar

from clusterman.errors import ActionError, ObservationError, StorageError, UnconfirmedError

STORE: Final = "store"
_T = TypeVar("_T")


class Fault(Enum):
    REFUSED = auto()  # throttled: nothing happened
    LOST_REQUEST = auto()  # nothing happened, and there was no reply
    LOST_REPLY = auto()  # the call took effect, but there was no reply
    CRASH = auto()  # the autoscaler dies just after the call took effect


class Crash(BaseException):
    """The process was killed. This is not an Exception, so that no error handler catches it."""


class Faults:
    def __init__(self, seed: int = 0, sleep: Callable[[float], None] = lambda seconds: None) -> None:
        """`sleep` lets the world's time pass during a slow call."""
        self._random, self._sleep = random.Random(seed), sleep
        self.rates: dict[Fault, float] = {}  # the probability of each fault, at every call except those to the store
        self.store_rates: dict[Fault, float] = {}
        self.slow_rates: dict[float, float] = {}  # seconds, and the probability that any call takes that long
        self.calls: deque[str] = deque(maxlen=10_000)  # the latest writes to the cloud and the cluster, in order
        self._scripted: dict[str, deque[Fault]] = {}
        self._delays: dict[str, deque[float]] = {}
        self._denied: set[tuple[str, str | None]] = set()
        self._hooks: dict[str, Callable[[], object]] = {}

    def inject(self, call: str, fault: Fault, times: int = 1) -> None:
        self._scripted.setdefault(call, deque()).extend([fault] * times)

    def before(self, call: str, hook: Callable[[], object]) -> None:
        """Runs `hook` once, just before the next such call. Use it to create a race."""
        self._hooks[call] = hook

    def slow(self, call: str, seconds: float, times: int = 1) -> None:
        """The next such calls take `seconds` each. A call takes effect halfway, so its reply is out of date."""
        self._delays.setdefault(call, deque()).extend([seconds] * times)

    def deny(self, call: str, group: str | None = None) -> None:
        """Refuses every such call, for one group or for all, until `allow`. The call "store" means all store calls."""
        self._denied.add((call, group))

    def allow(self, call: str, group: str | None = None) -> None:
        self._denied.discard((call, group))

    def is_denied(self, call: str, group: str | None = None) -> bool:
        return bool(self._denied) and ((call, None) in self._denied or (call, group) in self._denied)

    def clear(self) -> None:
        self.rates, self.store_rates, self.slow_rates = {}, {}, {}
        self._scripted, self._delays, self._denied = {}, {}, set()

    def read(self, call: str) -> float:
        """Call this before computing the reply, and pass the result to `reply`."""
        fault, delay = self._begin(call, self.rates)
        if fault is Fault.CRASH:
            raise Crash
        if self.is_denied(call):
            raise ObservationError(f"{call} was denied: AccessDenied")
        if fault is not None:
            raise ObservationError(f"{call} was throttled")
        return delay

    def reply(self, delay: float) -> None:
        """Lets the second half of a slow call pass."""
        if delay:
            self._sleep(delay)

    @contextlib.contextmanager
    def write(self, call: str, group: str | None = None) -> Iterator[None]:
        fault, delay = self._begin(call, self.rates)
        if self.is_denied(call, group):
            raise ActionError(f"{call} was denied: AccessDenied")
        if fault is Fault.REFUSED:
            raise ActionError(f"{call} was throttled")
        if fault is Fault.LOST_REQUEST:
            raise UnconfirmedError(f"{call} got no answer")
        self.calls.append(call)
        yield
        self.reply(delay)
        if fault is Fault.CRASH:
            raise Crash
        if fault is not None:
            raise UnconfirmedError(f"{call} got no answer")

    def store(self, method: str, access: Callable[[], _T]) -> _T:
        call = f"{STORE}.{method}"
        fault, delay = self._begin(call, self.store_rates)
        if fault in (Fault.REFUSED, Fault.LOST_REQUEST) or self.is_denied(call) or self.is_denied(STORE):
            raise StorageError(f"{call} failed: the store is unreachable")
        result = access()
        self.reply(delay)
        if fault is Fault.CRASH:
            raise Crash
        if fault is not None:
            raise StorageError(f"{call} got no answer")
        return result

    def _begin(self, call: str, rates: dict[Fault, float]) -> tuple[Fault | None, float]:
        """Returns the call's fault, and the seconds that its reply takes."""
        if hook := self._hooks.pop(call, None):
            hook()
        delay = 0.0
        if delays := self._delays.get(call):
            delay = delays.popleft() / 2
        elif self.slow_rates:
            delay = next((seconds / 2 for seconds, rate in self.slow_rates.items() if self._happens(rate)), 0.0)
        if delay:
            self._sleep(delay)
        if scripted := self._scripted.get(call):
            return scripted.popleft(), delay
        for fault, rate in rates.items():
            if self._happens(rate):
                return fault, delay
        return None, delay

    def _happens(self, rate: float) -> bool:
        return self._random.random() < rate
