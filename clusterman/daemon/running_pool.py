"""One pool of the daemon. It has its own loop and thread, so that nothing it waits for delays another pool."""

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path

from clusterman.daemon.loop import Loop
from clusterman.daemon.pool_log import logging_for
from clusterman.daemon.runtime import Runtime


class RunningPool:
    def __init__(self, runtime: Runtime, loop: Loop, held: contextlib.ExitStack, log_name: str | None) -> None:
        """Closing `held` closes the runtime and releases the pool's lock."""
        self.runtime, self.loop, self.log_name, self._held = runtime, loop, log_name, held
        self._thread: threading.Thread | None = None
        self.error: Exception | None = None  # what ended its loop
        self.ended = False
        self._stamps: list[object] | None = None
        self._led = False

    def start(self, on_end: Callable[[], None]) -> None:
        self._thread = threading.Thread(target=self._run, args=(on_end,), name="clusterman-pool", daemon=True)
        self._thread.start()

    def wake_if_changed(self, stamp_of: Callable[[Path], object]) -> None:
        """One thread does this for all pools. If each woke every second, that would cost more than their cycles."""
        stamps, leading = list(map(stamp_of, self.runtime.settings.files)), self.runtime.leading
        if stamps != self._stamps:
            self.runtime.files_changed()
        elif leading != self._led:
            self.loop.wake()
        self._stamps, self._led = stamps, leading

    def close(self) -> None:
        """To close several at once, first stop the loop of each."""
        self.loop.stop()
        if self._thread:
            self._thread.join()
        with logging_for(self.log_name):
            self._held.close()

    def _run(self, on_end: Callable[[], None]) -> None:
        try:
            with logging_for(self.log_name), self._held:
                self.loop.run(self.runtime)
        except Exception as error:
            self.error = error
        self.ended = True
        on_end()
