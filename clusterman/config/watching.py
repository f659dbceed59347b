"""Noticing that config files have changed."""

import time
from collections.abc import Sequence
from pathlib import Path

from staticconf.config import MD5Comparator

_LOOK_EVERY_SECONDS = 0.9


class FileWatch:
    """By content, because a ConfigMap volume or a rollback can bring an older modification time."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._comparator = MD5Comparator([str(file) for file in files])  # type: ignore[arg-type]
        self._looked_at = time.monotonic()
        self._unreadable = self._changing = False

    def has_settled_on_a_change(self) -> bool:
        """Waits for two looks to agree, since half of a file can be a valid config."""
        if time.monotonic() - self._looked_at < _LOOK_EVERY_SECONDS:
            return False
        self._looked_at = time.monotonic()
        try:
            changed, self._unreadable = self._comparator.has_changed() or self._unreadable, False
        except OSError:
            changed, self._unreadable = not self._unreadable, True
        settled, self._changing = self._changing and not changed, changed
        return settled
