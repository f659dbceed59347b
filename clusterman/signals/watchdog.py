"""Kills a signal's processes when its parent exits, even by SIGKILL, or when they use too much memory.

It runs as a script in its own process, and imports only the standard library so that it starts quickly.
"""

import contextlib
import os
import select
import signal
import sys
import time

_MEASURE_EVERY_SECONDS = 0.1
_SCAN_EVERY_SECONDS = 1.0


def watch(max_bytes: float) -> None:
    """Standard input gives the session's id, and closes when the parent exits."""
    if not (line := sys.stdin.readline()):
        return
    session, members, scanned_at = int(line), list[str](), float("-inf")
    while not select.select([sys.stdin], [], [], _MEASURE_EVERY_SECONDS)[0]:
        if time.monotonic() - scanned_at > _SCAN_EVERY_SECONDS:
            members, scanned_at = _all_processes(), time.monotonic()
        usage = _resident_bytes(members, session)
        members = list(usage)
        if sum(usage.values()) > max_bytes:
            print("over the memory limit", flush=True)
            break
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(session, signal.SIGKILL)


def _all_processes() -> list[str]:
    return [name for name in os.listdir("/proc") if name.isdecimal()] if sys.platform == "linux" else []


def _resident_bytes(processes: list[str], session: int) -> dict[str, int]:
    """An rlimit would count reserved memory too, and Go, Java and numpy reserve far more than they use."""
    usage = {}
    for pid in processes:
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()  # proc(5), from field 3 on
            if int(fields[3]) == session:
                usage[pid] = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
    return usage


if __name__ == "__main__":
    watch(float(sys.argv[1]))
