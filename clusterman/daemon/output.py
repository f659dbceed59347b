"""Standard output and standard error for a service. Writing to them never blocks and never fails."""

import contextlib
import io
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from typing import Final, TextIO, cast

from clusterman.core.wording import count

logger = logging.getLogger(__name__)

MAX_WAITING_BYTES: Final = 4 << 20
_CLOSE_SECONDS: Final = 1.0


class BackgroundStream(io.TextIOBase):
    """A thread writes whole lines to a file descriptor. Lines are dropped if that fails or falls too far behind."""

    encoding = "utf-8"

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor, self._name = descriptor, name
        self._changed = threading.Condition()
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = self._dropped = 0
        self._partial, self._in_mid_line, self._closing = "", False, False
        self._thread = threading.Thread(target=self._run, name=f"clusterman-{name}", daemon=True)
        self._thread.start()

    def write(self, text: str) -> int:
        with self._changed:
            whole, newline, self._partial = (self._partial + text).rpartition("\n")
            lines = (whole + newline).encode(errors="replace")
            has_room = self._waiting_bytes < MAX_WAITING_BYTES
            if lines and has_room:
                self._waiting.append(lines)
                self._waiting_bytes += len(lines)
                self._changed.notify()
        if lines and not has_room:
            self._drop(lines, "its reader is too slow")
        return len(text)

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def finish(self) -> None:
        """Waits briefly for the remaining lines to be written."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(_CLOSE_SECONDS)

    def _run(self) -> None:
        while lines := self._next():
            try:
                self._write_fully(lines)
            except OSError as error:
                self._drop(lines, error.strerror)
                continue
            with self._changed:
                dropped, self._dropped = (0, self._dropped) if self._waiting else (self._dropped, 0)
            if dropped:
                logger.warning("%s works again, after %s could not be written", self._name, count(dropped, "line"))

    def _next(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            lines = self._waiting.popleft() if self._waiting else b""
            self._waiting_bytes -= len(lines)
            return lines

    def _write_fully(self, lines: bytes) -> None:
        # A full disk can cut a line short. The next line must not be joined to it.
        rest = b"\n" + lines if self._in_mid_line else lines
        while rest:
            written = os.write(self._descriptor, rest)
            self._in_mid_line, rest = not rest[:written].endswith(b"\n"), rest[written:]

    def _drop(self, lines: bytes, cause: str | None) -> None:
        with self._changed:
            first = not self._dropped
            self._dropped += lines.count(b"\n")
        if first:
            logger.warning("lines for %s are being dropped: %s", self._name, cause)


@contextlib.contextmanager
def output_in_background() -> Iterator[None]:
    """Applies to `print` and to the log."""
    with contextlib.ExitStack() as stack:
        log = _in_background(sys.stderr, "standard error", stack)
        for handler in logging.getLogger().handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stderr:
                stack.callback(setattr, handler, "stream", sys.stderr)
                handler.stream = log  # setStream would flush, which can block or fail
        stack.enter_context(contextlib.redirect_stderr(log))
        stack.enter_context(contextlib.redirect_stdout(_in_background(sys.stdout, "standard output", stack)))
        yield


def _in_background(original: TextIO, name: str, stack: contextlib.ExitStack) -> TextIO:
    stream = BackgroundStream(original.fileno(), name)
    stack.callback(stream.finish)
    return cast("TextIO", stream)
