"""Signals say what resources a pool needs. docs/signals.md shows how to write one."""

from clusterman.core.metrics import MetricType
from clusterman.core.resources import Request, Resources
from clusterman.errors import SignalError
from clusterman.signals.base import (
    Limits,
    Outlook,
    PoolView,
    RequiredMetric,
    Signal,
    SignalContext,
    SignalSet,
    SignalSource,
)
from clusterman.signals.external import ExternalSignal
from clusterman.signals.pending_pods import PendingPodsSignal

__all__ = [
    "ExternalSignal",
    "Limits",
    "MetricType",
    "Outlook",
    "PendingPodsSignal",
    "PoolView",
    "Request",
    "RequiredMetric",
    "Resources",
    "Signal",
    "SignalContext",
    "SignalError",
    "SignalSet",
    "SignalSource",
]
