from clusterman.config.mesos import MesosSettings
from clusterman.config.settings import Settings
from clusterman.ports import Scheduler


def mesos_scheduler(settings: Settings, mesos: MesosSettings) -> Scheduler:
    from clusterman.mesos.credentials import authorization
    from clusterman.mesos.master import Masters
    from clusterman.mesos.nodes import Conventions
    from clusterman.mesos.scheduler import MesosScheduler

    authorization(mesos.secret_file)  # a bad secret stops the start, not each cycle
    return MesosScheduler(
        Masters(mesos.master, mesos.secret_file),
        Conventions(mesos.pool_label, mesos.non_batch_prefixes),
        notice_seconds=mesos.notice_seconds,
        window_seconds=mesos.maintenance_seconds,
    )
