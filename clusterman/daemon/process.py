"""Starts and stops the process of `clusterman autoscale` and of the simpler services."""

import atexit
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable

from clusterman.config.selection import Selection
from clusterman.config.settings import Settings
from clusterman.core.record import Record
from clusterman.daemon.all_gauges import registry_of
from clusterman.daemon.loop import Loop, Routine
from clusterman.daemon.mode import Mode
from clusterman.daemon.once import run_once
from clusterman.daemon.output import output_in_background
from clusterman.daemon.overview import Overview
from clusterman.daemon.server import Server, parse_address
from clusterman.daemon.supervisor import Supervisor
from clusterman.daemon.systemd import Systemd

_STOP_SECONDS = 8
# While a decision runs on another thread, the loop waits this long after every system call. The default is 5 ms.
_SWITCH_SECONDS = 0.0005


def run(
    selection: Selection,
    load: Callable[[str, str | None], Settings],
    mode: Mode,
    listen: str | None,
    print_record: Callable[[Record], None],
) -> bool:
    """Returns whether the run succeeded. `load` takes a pool's name and scheduler."""
    address = parse_address(listen) if listen else None
    loop = Loop()
    supervisor = Supervisor(selection, load, mode, loop, _one_at_a_time(print_record))
    with contextlib.ExitStack() as stack:
        if not mode.once:
            stack.enter_context(output_in_background())
        server = stack.enter_context(contextlib.ExitStack())  # it answers probes until the pools have stopped
        stack.callback(supervisor.close)
        supervisor.roster.open()
        if address:
            checks = {"/healthz": supervisor.unhealthy, "/readyz": supervisor.unready}
            pages = Overview(supervisor)
            server.callback(Server(address, checks, registry_of(supervisor), pages.render, pages.render_pool).close)
        if mode.once:
            return run_once(supervisor)
        _handle_signals(loop)
        sys.setswitchinterval(_SWITCH_SECONDS)
        supervisor.start()
        loop.run(supervisor, Systemd())
        return True


def serve(job: Callable[[], object], period_seconds: float) -> None:
    """Runs `job` every period until the process is stopped, and notifies systemd."""
    loop = Loop()
    _handle_signals(loop)
    with output_in_background():
        loop.run(Routine(job, period_seconds), Systemd())


def _one_at_a_time(print_record: Callable[[Record], None]) -> Callable[[Record], None]:
    lock = threading.Lock()

    def print_alone(record: Record) -> None:
        with lock:
            print_record(record)

    return print_alone


def _handle_signals(loop: Loop) -> None:
    def stop(*_: object) -> None:
        if not loop.stopping:
            signal.alarm(_STOP_SECONDS)
        loop.stop()

    # A cycle may be blocked in a slow call. Exiting loses nothing, because a drain keeps its state in a taint.
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    atexit.register(signal.alarm, 0)  # Python then drops that handler, and the alarm would kill the process
    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGHUP, lambda *_: loop.reload())
