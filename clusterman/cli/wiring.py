"""Builds the adapters that a pool's settings call for."""

from clusterman.actions.runners import Runner
from clusterman.autoscaler import Autoscaler
from clusterman.aws.auto_scaling import AutoScalingGroups
from clusterman.aws.session import Session
from clusterman.config.settings import Settings, SignalSettings
from clusterman.core.metrics import MetricType
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.scheduler import KubernetesScheduler
from clusterman.pool_manager import PoolManager
from clusterman.signals import ExternalSignal, PendingPodsSignal, RequiredMetric, SignalSource
from clusterman.storage.sqlite import SqliteStore


def build_autoscaler(settings: Settings, runner: Runner) -> Autoscaler:
    aws, kubernetes, storage = settings.aws, settings.kubernetes, settings.storage
    cloud = AutoScalingGroups(Session(aws.region, aws.endpoint_url, aws.access_key_file), settings.pool, aws.groups)
    scheduler = KubernetesScheduler(
        Api(Credentials(kubernetes.kubeconfig, kubernetes.context)), kubernetes.safe_to_evict
    )
    store = SqliteStore(
        storage.path, settings.pool, records_days=storage.records_days, metrics_days=storage.metrics_days
    )
    return Autoscaler(
        settings.pool,
        settings.policy,
        PoolManager(cloud, scheduler, runner=runner),
        store,
        signal=build_signal(settings.signal) if settings.signal else None,
        default_signal=build_signal(settings.default_signal),
    )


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
