"""A pool that has a file but does not run: the file is new or broken, or another process has the pool."""

import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

from clusterman.config.loading import BrokenPoolFile
from clusterman.config.settings import Settings
from clusterman.config.watching import FileWatch
from clusterman.core.record import PoolId
from clusterman.daemon.alerts import BAD_CONFIG
from clusterman.daemon.gauges import Gauges
from clusterman.daemon.mode import Mode
from clusterman.daemon.reporting import Reporter
from clusterman.errors import ClustermanError, ConfigError

logger = logging.getLogger(__name__)

_RETRY_SECONDS: Final = 10


class LeftOut:
    def __init__(self, pool: PoolId, files: Sequence[Path], elapsed: Callable[[], float], mode: Mode) -> None:
        self.files, self._elapsed = FileWatch(files, elapsed), elapsed
        self.gauges = Gauges(pool, lambda: False, dry_run=mode.dry_run)
        self.error: Exception | None = None
        self.settings: Settings | None = None  # the latest that said where its alerts go
        self._reporter = Reporter(self.gauges, None, None, mode, lambda record: None, elapsed)
        self._retry_at, self._alerted_at = elapsed(), -math.inf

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
        if isinstance(error, BrokenPoolFile):
            self.settings = error.remains
        self.gauges.firing = {BAD_CONFIG: self.cause} if isinstance(error, ConfigError) else {}
        self._retry_at = self._elapsed() + _RETRY_SECONDS

    def alert(self, *, leading: bool) -> None:
        """Sends `bad_config` once a period. A pool that another process runs has its alerts from that process."""
        if not isinstance(self.error, ConfigError):
            self._resolve()
        elif leading and self.settings and self._elapsed() - self._alerted_at >= self.settings.period_seconds:
            self._alerted_at = self._elapsed()
            self._reporter.direct_alerts(self.settings)
            self._reporter.report_left_out(self.cause)

    def close(self) -> None:
        """Call it when the pool has started, or its file is gone."""
        self._resolve()
        self._reporter.close(0)

    def _resolve(self) -> None:
        if self._alerted_at > -math.inf:
            self._alerted_at = -math.inf
            self._reporter.report_left_out(None)
