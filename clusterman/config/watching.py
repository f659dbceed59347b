"""Detects that config files have changed."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from staticconf.config import MD5Comparator

_READ_EVERY_SECONDS = 0.9


class FileWatch:
    """Compares content, because a ConfigMap volume or a rollback can set an older modification time."""

    def __init__(self, files: Sequence[Path], elapsed: Callable[[], float] = time.monotonic) -> None:
        self._elapsed = elapsed
        self._comparator = MD5Comparator([str(file) for file in files])  # type: ignore[arg-type]
        self._read_at = self._elapsed()
        self._unreadable = self._changing = False

    def changed_and_stable(self) -> bool:
        """Waits until two reads agree, because half of a file can be a valid config."""
        if self._elapsed() - self._read_at < _READ_EVERY_SECONDS:
            return False
        self._read_at = self._elapsed()
        try:
            changed, self._unreadable = self._comparator.has_changed() or self._unreadable, False
        except OSError:
            changed, self._unreadable = not self._unreadable, True
        stable, self._changing = self._changing and not changed, changed
        return stable
