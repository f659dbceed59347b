"""Builds the adapters that a pool's settings call for."""

from clusterman.aws.auto_scaling import AutoScalingGroups
from clusterman.aws.session import Session
from clusterman.config.settings import Settings, SignalSettings
from clusterman.core.metrics import MetricType
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.config_map_store import ConfigMapStore
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.names import object_name
from clusterman.ports import Cloud, Store
from clusterman.signals import ExternalSignal, PendingPodsSignal, RequiredMetric, SignalSource
from clusterman.storage.sqlite import SqliteStore


def build_api(settings: Settings) -> Api:
    return Api(Credentials(settings.kubernetes.kubeconfig, settings.kubernetes.context))


def build_cloud(settings: Settings) -> Cloud:
    aws = settings.aws
    return AutoScalingGroups(Session(aws.region, aws.endpoint_url, aws.access_key_file), settings.pool, aws.groups)


def build_store(settings: Settings, api: Api) -> Store:
    storage = settings.storage
    local = SqliteStore(
        storage.path, settings.pool, records_days=storage.records_days, metrics_days=storage.metrics_days
    )
    if storage.backend == "kubernetes":
        return ConfigMapStore(api, settings.kubernetes.namespace, object_name(settings.pool), local)
    return local


def build_signal(settings: SignalSettings) -> SignalSource:
    if settings.name is None:
        return SignalSource("PendingPodsSignal", PendingPodsSignal(), settings.parameters)
    address = settings.socket or ExternalSignal.address_of(settings.namespace, settings.name, settings.app)
    metrics = tuple(
        RequiredMetric(m.name, MetricType(m.type), m.minute_range, m.regex) for m in settings.required_metrics
    )
    return SignalSource(
        settings.name, ExternalSignal(address, settings.timeout_seconds), settings.parameters, metrics, settings.app
    )
