"""Builds the scheduler of a Mesos pool."""

import contextlib

from clusterman.config.mesos import MesosSettings
from clusterman.ports import Scheduler


def mesos_scheduler(mesos: MesosSettings, opened: contextlib.ExitStack) -> Scheduler:
    """Closing `opened` closes its connections."""
    from clusterman.mesos.credentials import authorization
    from clusterman.mesos.master import Masters
    from clusterman.mesos.nodes import Conventions
    from clusterman.mesos.scheduler import MesosScheduler

    authorization(mesos.secret_file)  # so that a bad secret fails once at startup, instead of in every cycle
    return MesosScheduler(
        opened.enter_context(contextlib.closing(Masters(mesos.master, mesos.secret_file))),
        Conventions(mesos.pool_label, mesos.non_batch_prefixes),
        notice_seconds=mesos.notice_seconds,
        window_seconds=mesos.maintenance_seconds,
    )
