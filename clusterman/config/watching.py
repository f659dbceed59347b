"""Detects that config files have changed, and waits until they have stopped changing."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

from staticconf.config import MD5Comparator

# Half of a file can be a valid config, such as `max_capacity: 1` of `max_capacity: 100`.
QUIET_SECONDS: Final = 2.0
_READ_EVERY_SECONDS: Final = 0.5
_TOLD_READ_SECONDS: Final = 120


def stamp_of(path: Path) -> tuple[int, int, int] | None:
    """Much cheaper than reading the file. It misses a second write within one tick of the file system's clock."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


class FileWatch:
    """Compares content too, because a ConfigMap volume or a rollback can keep the modification time."""

    def __init__(self, files: Sequence[Path], elapsed: Callable[[], float] = time.monotonic) -> None:
        self.files, self._elapsed = files, elapsed
        self._content: MD5Comparator | None = None  # None while a file cannot be read
        self._modified: list[int] = []
        self._has_changed()
        self._read_at = self._quiet_since = elapsed()
        self._due = False

    @property
    def due(self) -> bool:
        """Whether a load waits for the files to be quiet."""
        return self._due

    def ask_for_load(self) -> None:
        """Makes `ready_to_load` true once the files are quiet, even if they have not changed."""
        if not self._due:
            self._due, self._quiet_since = True, self._elapsed()

    def ready_to_load(self, *, told: bool = False) -> bool:
        """A caller that is `told` of changes, and then calls `ask_for_load`, needs the files read less often."""
        if self._elapsed() - self._read_at < (_TOLD_READ_SECONDS if told and not self._due else _READ_EVERY_SECONDS):
            return False
        self._read()
        return self._due and self._elapsed() - self._quiet_since >= QUIET_SECONDS

    def confirm_load(self) -> bool:
        """Call it after loading. If it returns False, a file changed meanwhile: discard what was loaded."""
        self._due = self._read()
        return not self._due

    def _read(self) -> bool:
        changed, self._read_at = self._has_changed(), self._elapsed()
        if changed:
            self._due, self._quiet_since = True, self._read_at
        return changed

    def _has_changed(self) -> bool:
        was_readable, modified = self._content is not None, self._modified
        try:
            # Two reads can find the same half of a file that is written again and again. Its time differs.
            self._modified = [file.stat().st_mtime_ns for file in self.files]
            if self._content:
                return bool(self._content.has_changed()) or self._modified != modified
            self._content = MD5Comparator([str(file) for file in self.files])  # type: ignore[arg-type]
        except OSError:
            self._content = None
            return was_readable
        return True
