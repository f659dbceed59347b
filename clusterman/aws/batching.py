"""Joins the reads that several pools make at about the same time into one call."""

import concurrent.futures
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Final, TypeVar

_T = TypeVar("_T")
# A call that hangs must not hold up the next one.
_GATHER_SECONDS: Final = 0.1


@dataclass
class _Batch:
    keys: set[str] = field(default_factory=set)
    result: Future[Any] = field(default_factory=Future)


class Batcher:
    """Nothing is cached: a caller's answer is from a call that began after it asked, so it sees its own writes.

    A lone caller does not wait. Those that come during its call share the next one.
    """

    def __init__(self, is_about_keys: Callable[[Exception], bool]) -> None:
        """`is_about_keys` tells whether one caller's keys may have caused an error."""
        self._is_about_keys = is_about_keys
        self._lock = threading.Lock()
        self._gathering: dict[str, _Batch] = {}
        self._running: dict[str, _Batch] = {}

    def read(self, what: str, keys: Collection[str], call: Callable[[list[str]], _T]) -> _T:
        """Callers with the same `what` must have the same `call`. The answer may cover other callers' keys too."""
        with self._lock:
            first, running = what not in self._gathering, self._running.get(what)
            batch = self._gathering.setdefault(what, _Batch())
            batch.keys.update(keys)
        if first:
            if running:
                concurrent.futures.wait([running.result], _GATHER_SECONDS)
            self._run(what, batch, call)
        try:
            answer: _T = batch.result.result()
        except Exception as error:
            if batch.keys == set(keys) or not self._is_about_keys(error):
                raise
            return call(sorted(keys))
        return answer

    def _run(self, what: str, batch: _Batch, call: Callable[[list[str]], object]) -> None:
        with self._lock:
            self._running[what] = self._gathering.pop(what)
        try:
            batch.result.set_result(call(sorted(batch.keys)))
        except BaseException as error:
            batch.result.set_exception(error)
        with self._lock:
            if self._running.get(what) is batch:
                del self._running[what]
