"""Builds the adapters that a pool's settings call for."""

import functools
from collections.abc import Callable

from clusterman.autoscaler import Autoscaler
from clusterman.aws.auto_scaling import AutoScalingGroups
from clusterman.aws.session import Session
from clusterman.cli.wiring_offline import build_history, build_signals, live_signal
from clusterman.config.settings import Settings
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.config_map_store import ConfigMapStore
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.names import object_name
from clusterman.pool_manager import PoolManager
from clusterman.ports import Cloud, Store


def build_api(settings: Settings) -> Api:
    return Api(Credentials(settings.kubernetes.kubeconfig, settings.kubernetes.context))


def build_cloud(settings: Settings) -> Cloud:
    aws = settings.aws
    session = Session(aws.region, aws.endpoint_url, aws.access_key_file)
    session.check()
    return AutoScalingGroups(session, settings.pool, aws.groups)


def build_store(settings: Settings, api: Api, leading: Callable[[], bool] = lambda: True) -> Store:
    local = build_history(settings)
    if settings.storage.backend == "kubernetes":
        return ConfigMapStore(api, settings.kubernetes.namespace, object_name(settings.pool), local, leading)
    return local


def build_autoscaler(settings: Settings, manager: PoolManager, store: Store) -> Autoscaler:
    live = functools.partial(live_signal, settings.aws)
    own = build_signals(settings.signal, live) if settings.signal else None
    default = build_signals(settings.default_signal, live)
    return Autoscaler(settings.pool, settings.policy, manager, store, signal=own, default_signal=default)
