"""Evaluating a pool's signals once, for `signal test`."""

import contextlib

from clusterman.autoscaler import Autoscaler
from clusterman.core.record import Record
from clusterman.errors import ObservationError
from clusterman.readings import Answer
from clusterman.wiring.adapters import Adapters, build_autoscaler


def try_signals(pool: Adapters) -> tuple[Record, list[Answer]]:
    """Makes a dry run. Returns its record, and each signal's inputs and answer."""
    store = pool.store_for(lambda: True, dry_run=True)
    with contextlib.closing(build_autoscaler(Autoscaler, pool.settings, pool.manager(), store)) as autoscaler:
        record, answers = autoscaler.dry_run(), autoscaler.answers
    if record.current_target is None:
        raise ObservationError(record.reasons[0].message)
    return record, answers
