from clusterman.config.mesos import MesosSettings
from clusterman.config.settings import Settings
from clusterman.errors import ConfigError
from clusterman.ports import Scheduler


def mesos_scheduler(settings: Settings, mesos: MesosSettings) -> Scheduler:
    raise ConfigError("Mesos pools are not supported")
