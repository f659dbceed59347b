"""sd_notify, for a unit with Type=notify. Outside systemd it does nothing."""

import contextlib
import math
import os
import socket
import time
from collections.abc import Mapping


class Systemd:
    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        self._address = environment.get("NOTIFY_SOCKET", "")
        microseconds = environment.get("WATCHDOG_USEC", "")
        ours = environment.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        # A third of the interval, which leaves room for a cycle to run between two pings.
        self.ping_seconds = (
            int(microseconds) / 3e6 if ours and microseconds.isdecimal() and int(microseconds) else math.inf
        )
        self._pinged_at = -math.inf

    def notify(self, state: str) -> None:
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.setblocking(False)
                channel.sendto(state.encode(), "\0" + self._address[1:] if self._address[0] == "@" else self._address)

    def ping(self) -> None:
        """Called only by the loop, so that a stuck loop is restarted."""
        if math.isfinite(self.ping_seconds) and time.monotonic() - self._pinged_at >= self.ping_seconds / 2:
            self._pinged_at = time.monotonic()
            self.notify("WATCHDOG=1")
