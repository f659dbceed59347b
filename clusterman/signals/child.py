"""The child processes of class signals and command signals."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, Final

from clusterman.signals import watchdog
from clusterman.signals.base import Signal

DEFAULT_MAX_MEMORY_MB: Final = 512


class Child:
    """A process in its own session. It has a memory limit, and does not outlive this process."""

    def __init__(self, command: Sequence[str], max_memory_mb: float, **options: Any) -> None:
        """`options` are those of Popen."""
        self._max_memory_mb = max_memory_mb
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", watchdog.__file__, str(max_memory_mb * 1e6)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        try:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(command, start_new_session=True, **options)
        except (OSError, ValueError):
            self._watchdog.communicate()
            raise
        assert self._watchdog.stdin
        self._watchdog.stdin.write(b"%d\n" % self.process.pid)

    def kill(self) -> None:
        """Kills it and the processes that it started. May be called from any thread."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> str | None:
        """Kills whatever is left. If the memory limit had killed it already, returns a message that says so."""
        with self.process:
            self.kill()
        self._watchdog.kill()
        if self._watchdog.communicate()[0]:
            return f"used more than {self._max_memory_mb:g} MB, so it was killed; fix it or raise max_memory_mb"
        return None


class ChildSignal(Signal):
    """A signal that is evaluated in a child process."""

    _child: Child | None = None

    def interrupt(self) -> None:
        """Makes an evaluation that is running on another thread fail now."""
        if child := self._child:
            child.kill()
