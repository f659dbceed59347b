"""Starts and stops the process of `clusterman autoscale` and of the simpler services."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable

from clusterman.config.settings import Settings
from clusterman.core.record import Record
from clusterman.daemon.connections import connect
from clusterman.daemon.loop import Loop, Routine
from clusterman.daemon.mode import Mode
from clusterman.daemon.output import output_in_background
from clusterman.daemon.runtime import Runtime
from clusterman.daemon.server import Server, parse_address
from clusterman.errors import ClustermanError
from clusterman.kubernetes.lease import LEASE_SECONDS, LeaseElector
from clusterman.wiring.host_lock import sole_writer

_STOP_SECONDS = 8
# While a decision runs on another thread, the loop waits this long after every system call. The default is 5 ms.
_SWITCH_SECONDS = 0.0005


def run(
    settings: Settings,
    load: Callable[[], Settings],
    mode: Mode,
    listen: str | None,
    print_record: Callable[[Record], None],
) -> bool:
    """Returns whether the run succeeded."""
    address = parse_address(listen) if listen else None
    loop = Loop()
    with contextlib.ExitStack() as stack:
        if not mode.once:
            stack.enter_context(output_in_background())
        if not mode.dry_run:
            stack.enter_context(sole_writer(settings.storage.path.parent, settings.pool, elected=mode.leader_elect))
        runtime = Runtime(settings, load, mode, loop, connect(settings, mode), print_record)
        if address:
            checks = {"/healthz": runtime.unhealthy, "/readyz": runtime.unready}
            stack.callback(Server(address, checks, runtime.gauges.registry, runtime.page.render).close)
        if runtime.elector:
            runtime.elector.start(loop.wake)
        stack.callback(runtime.close)
        if mode.once:
            if runtime.elector:
                _await_lease(runtime.elector)
            return runtime.run_cycle().ok
        _handle_signals(loop)
        sys.setswitchinterval(_SWITCH_SECONDS)
        runtime.read_notices()
        loop.run(runtime)
        return True


def serve(job: Callable[[], object], period_seconds: float) -> None:
    """Runs `job` every period until the process is stopped, and notifies systemd."""
    loop = Loop()
    _handle_signals(loop)
    with output_in_background():
        loop.run(Routine(job, period_seconds))


def _await_lease(elector: LeaseElector) -> None:
    deadline = time.monotonic() + LEASE_SECONDS + 3
    while not elector.leading:
        if time.monotonic() > deadline:
            raise ClustermanError(
                elector.problem or f"{elector.holder} holds the pool's Lease; stop it, or use --dry-run"
            )
        time.sleep(0.05)


def _handle_signals(loop: Loop) -> None:
    def stop(*_: object) -> None:
        if not loop.stopping:
            signal.alarm(_STOP_SECONDS)
        loop.stop()

    # A cycle may be blocked in a slow call. Exiting loses nothing, because a drain keeps its state in a taint.
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGHUP, lambda *_: loop.reload())
