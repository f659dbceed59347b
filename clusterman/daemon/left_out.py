"""A pool that has a file but does not run: the file is new or broken, or another process has the pool."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

from clusterman.config.watching import FileWatch
from clusterman.core.record import PoolId
from clusterman.daemon.alerts import BAD_CONFIG
from clusterman.daemon.gauges import Gauges
from clusterman.errors import ClustermanError, ConfigError

logger = logging.getLogger(__name__)

_RETRY_SECONDS: Final = 10


class LeftOut:
    def __init__(self, pool: PoolId, files: Sequence[Path], elapsed: Callable[[], float], *, dry_run: bool) -> None:
        self.files, self._elapsed = FileWatch(files, elapsed), elapsed
        self.gauges = Gauges(pool, lambda: False, dry_run=dry_run)
        self.error: Exception | None = None
        self._retry_at = elapsed()

    @property
    def cause(self) -> str:
        if self.error is None:
            return "its file is new, and will be loaded when it has stopped changing"
        if isinstance(self.error, ClustermanError):
            return " ".join(str(self.error).split())
        return f"it failed with an unexpected {type(self.error).__name__}; see the log"

    def due(self) -> bool:
        """Whether to try it again now."""
        if self._elapsed() >= self._retry_at:
            self.files.ask_for_load()
        return self.files.ready_to_load()

    def failed(self, error: Exception) -> None:
        """Logs each cause once."""
        before, self.error = self.cause, error
        if self.cause != before:
            unexpected = None if isinstance(error, ClustermanError) else error
            logger.error("the pool is left out: %s", self.cause, exc_info=unexpected)
        self.gauges.firing = {BAD_CONFIG: self.cause} if isinstance(error, ConfigError) else {}
        self._retry_at = self._elapsed() + _RETRY_SECONDS
