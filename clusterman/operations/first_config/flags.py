"""Which pool keys do the work of Cluster Autoscaler's flags. docs/from-cluster-autoscaler.md has the same table."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from msgspec import Struct

_UNITS: Final = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION_PART: Final = r"(\d{1,6}(?:\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h)"
_BOOLEANS: Final = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}


class Setting(Struct, frozen=True):
    value: Any
    origin: str = ""  # the comment beside it


def _seconds(text: str) -> float:
    if text != "0" and not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_DURATION_PART, text))
    return _within(0, 1e6, int(seconds) if seconds == int(seconds) else seconds)


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError
    return _BOOLEANS[text.lower()]


def _count(text: str) -> float:
    return _within(0, 2**31, int(text))


def _within(least: float, most: float, number: float) -> float:
    if not least <= number <= most:
        raise ValueError
    return number


class _Rule(Struct, frozen=True):
    key: str
    read: Callable[[str], Any]  # raises ValueError. None means that the key is not needed
    default: str | None = None  # Cluster Autoscaler's, if ours is another


# These two are limits on what `pool_file` works out, and are not written as they are.
LEAST_SETPOINT: Final = "autoscaling.setpoint"
MOST_NODES: Final = "scaling_limits.max_capacity"
# Of two flags with the same key, the later one wins.
RULES: Final = {
    "scale-down-utilization-threshold": _Rule(LEAST_SETPOINT, lambda text: _within(0, 1, float(text)), "0.5"),
    "max-nodes-total": _Rule(MOST_NODES, lambda text: _count(text) or None),
    "max-empty-bulk-delete": _Rule("scaling_limits.max_weight_to_remove", _count),
    "max-scale-down-parallelism": _Rule("scaling_limits.max_weight_to_remove", _count),
    "scale-down-enabled": _Rule("scaling_limits.max_weight_to_remove", lambda text: None if _boolean(text) else 0),
    "max-nodes-per-scaleup": _Rule("scaling_limits.max_weight_to_add", lambda text: _count(text) or None),
    "scale-down-delay-after-add": _Rule("scaling_limits.min_node_age_seconds", _seconds, "10m"),
    "scale-down-unneeded-time": _Rule("autoscaling.scale_down_delay_seconds", _seconds, "10m"),
    "max-node-provision-time": _Rule("autoscaling.boot_timeout_seconds", lambda text: _within(1, 1e6, _seconds(text))),
    "initial-node-group-backoff-duration": _Rule("autoscaling.launch_backoff_seconds", _seconds),
    "expendable-pods-priority-cutoff": _Rule(
        "autoscaling.pod_priority_cutoff", lambda text: _within(-(2**31), 2**31, int(text)), "-10"
    ),
    "scan-interval": _Rule("autoscale_signal.period_minutes", lambda text: round(max(_seconds(text), 1) / 60, 4)),
    "scale-down-delay-after-failure": _Rule("draining.backoff_seconds", _seconds),
    "skip-nodes-with-local-storage": _Rule("draining.skip_nodes_with_local_storage", _boolean, "true"),
    "skip-nodes-with-system-pods": _Rule("draining.skip_nodes_with_system_pods", _boolean, "true"),
    "skip-nodes-with-custom-controller-pods": _Rule(
        "draining.skip_nodes_with_custom_controller_pods", _boolean, "true"
    ),
}
_TAINT_FLAGS: Final = ("startup-taint", "ignore-taint")
_CHOOSE_GROUPS: Final = ("nodes", "node-group-auto-discovery")
_ALWAYS_ON: Final = (
    "balance-similar-node-groups",
    "cordon-node-before-terminating",
    "enforce-node-group-min-size",
    "ignore-daemonsets-utilization",
    "ignore-mirror-pods-utilization",
    "scale-up-from-zero",
)
_OF_ITS_PROCESS: Final = re.compile(
    r"v|vmodule|stderrthreshold|(also)?logtostderr|log(ging)?-.*|address|namespace|kubeconfig|kubernetes|kube-.*"
    r"|cloud-provider|cloud-config|cluster-name|leader-elect.*|write-status-configmap|status-config-map-name"
    r"|aws-use-static-instance-list|profiling|user-agent|emit-per-nodegroup-metrics|max-inactivity|max-failing-time"
)
_INSTEAD: Final = {
    "expander": "the cheapest group that holds the pods grows",
    "cores-total": "cluster_limits.max_cpus is the nearest",
    "memory-total": "cluster_limits.max_hourly_cost is the nearest",
    "max-graceful-termination-sec": "each pod gets its whole grace period",
    "max-drain-parallelism": "cluster_limits.max_disruptions is the nearest",
    "scale-down-unready-time": "repair.after_seconds is the nearest",
    "new-pod-scale-up-delay": "a pending pod gets a node at once",
    "scale-down-gpu-utilization-threshold": "the setpoint applies to GPUs too",
    "blocking-system-pod-distruption-timeout": "such a pod keeps its node at any age",
    "min-replica-count": "give those workloads a disruption budget",
}


class Translation(Struct, frozen=True):
    settings: dict[str, Setting]  # by dotted key
    carried: list[tuple[str, str]]  # a flag as it was given, and its key
    dropped: list[tuple[str, str]]  # a flag as it was given, and what applies instead


def translate(flags: Mapping[str, Sequence[str]]) -> Translation:
    """With no flags, gives Cluster Autoscaler's defaults."""
    result = Translation({}, [], [])
    for name, rule in RULES.items():
        if rule.default:
            result.settings[rule.key] = Setting(rule.read(rule.default), f"the default of --{name}")
        if name in flags:
            _carry(f"--{name}={flags[name][-1]}", flags[name][-1], rule, result)
    for name, values in flags.items():
        given = f"--{name}={values[-1]}"
        if name in _TAINT_FLAGS:
            known = result.settings.get("startup_taints", Setting([])).value
            result.settings["startup_taints"] = Setting([*known, *filter(None, values)], f"--{name}")
            result.carried.extend((f"--{name}={value}", "startup_taints") for value in values)
        elif name in _ALWAYS_ON:
            if not _BOOLEANS.get(values[-1].lower()):
                result.dropped.append((given, "it is always on"))
        elif name == "expander" and set(values[-1].split(",")) <= {"priority", "price"}:
            continue
        elif name in _INSTEAD:
            result.dropped.append((given, _INSTEAD[name]))
        elif not (name in RULES or name in _CHOOSE_GROUPS or _OF_ITS_PROCESS.fullmatch(name)):
            result.dropped.append((f"--{name}", ""))  # the value of a flag that we do not know could be a secret
    return result


def _carry(given: str, text: str, rule: _Rule, result: Translation) -> None:
    try:
        value = rule.read(text)
    except ValueError:
        result.dropped.append((given, f"its value cannot be used; set {rule.key} yourself"))
        return
    if value is not None:
        result.settings[rule.key] = Setting(value, given)
        result.carried.append((given, rule.key))
