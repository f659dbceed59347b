"""The annotations that protect a pod or a node. Each is read as the autoscaler that defined it reads it."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Final

from clusterman.core.pods import NO_CONTROLLER
from clusterman.core.quantities import truth_of

_AUTOSCALER_SAFE_TO_EVICT: Final = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_TO_EVICT: Final = ("clusterman.com/safe_to_evict", _AUTOSCALER_SAFE_TO_EVICT)
_DO_NOT_DISRUPT: Final = "karpenter.sh/do-not-disrupt"
_SCALE_DOWN_DISABLED: Final = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_UNITS: Final = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART: Final = rf"([0-9]{{1,12}}(?:\.[0-9]{{0,12}})?|\.[0-9]{{1,12}})({'|'.join(_UNITS)})"
_LONGEST_SECONDS: Final = 2**63 / 1e9  # of a duration in Go


def node_protection(annotations: Mapping[str, str]) -> str | None:
    causes = (_marker(annotations, key, harmless=False) for key in (_SCALE_DOWN_DISABLED, _DO_NOT_DISRUPT))
    return next((f"it {cause}" for cause in causes if cause), None)


def pod_protection(
    annotations: Mapping[str, str], safe_to_evict: tuple[str, ...], *, daemon: bool, recreated: bool
) -> str | None:
    """A protection that does not end by itself."""
    if annotations:
        for key in safe_to_evict:
            applies = not (daemon and key == _AUTOSCALER_SAFE_TO_EVICT)
            if applies and (cause := _marker(annotations, key, harmless=True)):
                return cause
        if (cause := _marker(annotations, _DO_NOT_DISRUPT, harmless=False)) and _seconds_protected(annotations) is None:
            return cause
    return None if daemon or recreated or any(key in annotations for key in safe_to_evict) else NO_CONTROLLER


def timed_protection(annotations: Mapping[str, str], started: datetime | None) -> tuple[str, float | None] | None:
    """The cause, and the time at which it ends. That time is unknown until the pod has started."""
    if (seconds := _seconds_protected(annotations)) is None:
        return None
    cause = f"is annotated {_DO_NOT_DISRUPT}={annotations[_DO_NOT_DISRUPT]:.40}"
    if started is None:
        return f"{cause}, and has not started", None
    ends = started.timestamp() + seconds
    return f"{cause}, which ends at {datetime.fromtimestamp(ends, UTC):%Y-%m-%d %H:%M:%S} UTC", ends


def _seconds_protected(annotations: Mapping[str, str]) -> float | None:
    """Reads a duration as Go writes it, such as `90s` or `1h30m`."""
    text = annotations.get(_DO_NOT_DISRUPT, "").strip()
    if not text or not re.fullmatch(f"(?:{_PART}){{1,7}}", text):
        return None
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    return seconds if seconds < _LONGEST_SECONDS else None


def _marker(annotations: Mapping[str, str], key: str, *, harmless: bool) -> str | None:
    value = annotations.get(key)
    if value is None or truth_of(value) is harmless:
        return None
    unreadable = ", which is neither true nor false" if truth_of(value) is None else ""
    return f"is annotated {key}={value:.40}{unreadable}"
