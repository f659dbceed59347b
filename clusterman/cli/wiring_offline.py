"""The adapters that need neither AWS's client nor Kubernetes', and so are quick to import."""

from clusterman.config.settings import Settings, SignalSettings
from clusterman.core.metrics import MetricType
from clusterman.signals import ExternalSignal, PendingPodsSignal, RequiredMetric, SignalSource
from clusterman.storage.sqlite import SqliteStore


def build_history(settings: Settings) -> SqliteStore:
    storage = settings.storage
    return SqliteStore(
        storage.path, settings.pool, records_days=storage.records_days, metrics_days=storage.metrics_days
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
