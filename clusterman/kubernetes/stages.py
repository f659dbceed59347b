"""How the stages of a drain are written on a node."""

from collections.abc import Mapping
from typing import Any, Final

from clusterman.core.departures import EXCLUSION_LABEL, DrainStage

# Any value excludes the node. This one tells us that the label is ours to remove.
_OURS: Final = "clusterman"
_KEYS: Final = {stage: f"clusterman.com/drain-{stage}" for stage in DrainStage}


def stages_in(annotations: Mapping[str, str], labels: Mapping[str, str]) -> dict[DrainStage, float]:
    """A time that cannot be read is long ago."""
    stages = {DrainStage.DEREGISTERING: 0.0} if labels.get(EXCLUSION_LABEL) == _OURS else {}
    for stage, key in _KEYS.items():
        if (text := annotations.get(key)) is not None:
            stages[stage] = float(text[:12]) if text.isdecimal() else 0.0
    return stages


def has_deadline(metadata: Mapping[str, Any]) -> bool:
    return _KEYS[DrainStage.DEADLINE] in (metadata.get("annotations") or {})


def recording(metadata: Mapping[str, Any], times: Mapping[DrainStage, float]) -> dict[str, Any]:
    """The patch of a node's metadata that adds the stages that it lacks."""
    annotations, labels = metadata.get("annotations") or {}, metadata.get("labels") or {}
    new = {_KEYS[stage]: str(int(time)) for stage, time in times.items() if _KEYS[stage] not in annotations}
    excludes = DrainStage.DEREGISTERING in times and EXCLUSION_LABEL not in labels
    return ({"annotations": new} if new else {}) | ({"labels": {EXCLUSION_LABEL: _OURS}} if excludes else {})


def erasing(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The patch that undoes `recording`."""
    annotations, labels = metadata.get("annotations") or {}, metadata.get("labels") or {}
    old = {key: None for key in _KEYS.values() if key in annotations}
    ours = labels.get(EXCLUSION_LABEL) == _OURS
    return ({"annotations": old} if old else {}) | ({"labels": {EXCLUSION_LABEL: None}} if ours else {})
