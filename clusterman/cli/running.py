"""The process around the cycles of `clusterman autoscale`."""

import contextlib
import logging
import signal
from collections.abc import Iterator

import msgspec

from clusterman.actions.runners import Runner, ThreadedRunner
from clusterman.autoscaler import Autoscaler
from clusterman.cli.rendering import print_record, summary_of
from clusterman.cli.wiring import build_autoscaler
from clusterman.config.settings import Settings
from clusterman.core.plan import ALERTS
from clusterman.core.record import FAILURES, Record
from clusterman.daemon.host_lock import sole_writer
from clusterman.daemon.loop import Loop

logger = logging.getLogger(__name__)


def run_once(settings: Settings, *, dry_run: bool, as_json: bool) -> bool:
    with _autoscaler(settings, ThreadedRunner(), dry_run=dry_run) as autoscaler:
        record = autoscaler.dry_run() if dry_run else autoscaler.run(finish_removals=True)
    _report(record, as_json=as_json, in_full=True)
    return record.ok


def run_daemon(settings: Settings, *, dry_run: bool, as_json: bool) -> None:
    loop = Loop(settings.period_seconds, lambda r: _report(r, as_json=as_json, in_full=dry_run), dry_run=dry_run)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.stop())
    with _autoscaler(settings, ThreadedRunner(loop.wake), dry_run=dry_run) as autoscaler:
        loop.run(autoscaler)


@contextlib.contextmanager
def _autoscaler(settings: Settings, runner: Runner, *, dry_run: bool) -> Iterator[Autoscaler]:
    for warning in settings.warnings:
        logger.warning("%s", warning)
    lock = contextlib.nullcontext() if dry_run else sole_writer(settings.storage.path.parent, settings.pool)
    with lock, contextlib.closing(build_autoscaler(settings, runner)) as autoscaler:
        yield autoscaler


def _report(record: Record, *, as_json: bool, in_full: bool) -> None:
    for reason in record.reasons:
        if reason.code in FAILURES or reason.code in ALERTS:
            logger.log(logging.ERROR if reason.code in FAILURES else logging.WARNING, "%s", reason.message)
    if record.current_target is not None:
        logger.info("%s", summary_of(record))
    if as_json:
        print(msgspec.json.encode(record).decode(), flush=True)
    elif in_full and record.current_target is not None:
        print_record(record)
