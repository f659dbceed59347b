"""Builds the signals that a pool's settings ask for."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from clusterman.config import signal_schema
from clusterman.config.settings import AwsSettings, Settings, SignalSettings
from clusterman.core.metrics import MetricType
from clusterman.core.plan import Share
from clusterman.core.resources import RESOURCES, Request, Resources
from clusterman.signals import ExternalSignal, PendingPodsSignal, RequiredMetric, Signal, SignalSet, SignalSource
from clusterman.signals.headroom import HeadroomSignal
from clusterman.signals.isolated import IsolatedSignal
from clusterman.signals.outside import CommandSignal, http_signal, prometheus_signal, queue_signal
from clusterman.signals.recorded import MetricSignal, SavedSignal, Statistic
from clusterman.signals.schedule import ScheduleSignal, Window


def pool_signals(settings: Settings, saved: Mapping[str, Share] | None = None) -> tuple[SignalSet | None, SignalSet]:
    """The pool's own signals, if it has any, and the default ones."""
    live = functools.partial(live_signal, settings.aws)
    own = build_signals(settings.signal, live, saved) if settings.signal else None
    return own, build_signals(settings.default_signal, live, saved)


def build_signals(
    settings: SignalSettings,
    outside: Callable[[SignalSettings], SignalSource],
    saved: Mapping[str, Share] | None = None,
) -> SignalSet:
    """`outside` builds the signals that query another system, either live or from a recording.

    A `saved` answer replaces any signal that needs more than the pool's own state.
    """

    def build(each: SignalSettings) -> SignalSource:
        if saved and each.label in saved and each.kind not in signal_schema.SELF_CONTAINED:
            return SignalSource(each.label, SavedSignal(saved[each.label].request, saved[each.label].outlook))
        return outside(each) if each.kind in signal_schema.ASK_OUTSIDE else _source(each, _inside(each))

    return SignalSet(tuple(map(build, settings.each)), settings.combine)


def live_signal(aws: AwsSettings, settings: SignalSettings) -> SignalSource:
    given, timeout = _parameters(settings), settings.timeout_seconds
    if settings.kind == "prometheus":
        signal = prometheus_signal(given.url, _by_resource(given), given.headers, given.max_age_seconds, timeout)
    elif settings.kind == "http":
        signal = http_signal(given.url, given.headers, timeout)
    elif settings.kind == "command":
        signal = CommandSignal(given.command, settings.directory, timeout, settings.max_memory_mb)
    else:
        from clusterman.aws.session import Session
        from clusterman.aws.sqs import queue_depth

        session = Session(aws.region, aws.endpoint_url, aws.access_key_file)
        depth = functools.partial(queue_depth, session, given.url, in_flight=given.in_flight)
        signal = queue_signal(depth, Resources(**_by_resource(given)), timeout)
    # Leave out the parameters: they can hold secrets, and `signal test` would print them.
    return SignalSource(settings.label, signal)


def _inside(settings: SignalSettings) -> Signal:
    if settings.kind == "pending_pods":
        return PendingPodsSignal()
    if settings.kind == "socket":
        address = settings.socket or ExternalSignal.address_of(settings.namespace, settings.label, settings.app)
        return ExternalSignal(address, settings.timeout_seconds)
    if settings.kind not in signal_schema.BUILT_IN:
        return IsolatedSignal(settings.kind, settings.directory, settings.timeout_seconds, settings.max_memory_mb)
    given = _parameters(settings)
    if settings.kind == "headroom":
        return HeadroomSignal(given.pods, Resources(**_by_resource(given)))
    if settings.kind == "metric":
        chosen = _by_resource(given) or {name: signal_schema.Statistic(f"{name}_allocated") for name in RESOURCES}
        return MetricSignal(
            {
                name: Statistic(
                    RequiredMetric(each.metric, MetricType(each.type), each.minute_range), each.statistic, each.factor
                )
                for name, each in chosen.items()
            }
        )
    if settings.kind == "schedule":
        return ScheduleSignal([_window(window) for window in given.windows], given.time_zone, given.lead_seconds)
    from clusterman.signals.forecast import ForecastSignal

    return ForecastSignal(given.max_unmet, given.join_seconds)


def _source(settings: SignalSettings, signal: Signal) -> SignalSource:
    metrics = tuple(
        RequiredMetric(m.name, MetricType(m.type), m.minute_range, m.regex) for m in settings.required_metrics
    )
    return SignalSource(settings.label, signal, settings.parameters, metrics, settings.app)


def _parameters(settings: SignalSettings) -> Any:
    return msgspec.convert(settings.parameters, signal_schema.BUILT_IN[settings.kind])


def _by_resource(given: Any) -> dict[str, Any]:
    return {name: value for name in RESOURCES if (value := getattr(given, name)) is not None}


def _window(given: signal_schema.Window) -> Window:
    shared = {name: getattr(given, name) for name in Window.__struct_fields__ if name not in ("name", "request")}
    return Window(name=given.name or repr(given.start), request=Request(**_by_resource(given)), **shared)
