"""A first pool file. It launches only for pods, keeps the headroom that the pool has now, and lets idle nodes go."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, Final

import yaml
from msgspec import Struct

from clusterman.core.groups import Group
from clusterman.core.memory import Memory
from clusterman.core.nodes import Cluster
from clusterman.core.policy import Policy
from clusterman.core.resources import RESOURCES, Resources
from clusterman.core.snapshot import Snapshot
from clusterman.core.wording import printable
from clusterman.operations.first_config.flags import LEAST_SETPOINT, MOST_NODES, Setting
from clusterman.planner.pool import inference
from clusterman.planner.pool.group_state import node_size
from clusterman.planner.pool.state import PoolState

_NET_OF_DAEMONS: Final = Policy(exclude_daemonset_pods=True)
_LEAST_SETPOINT: Final = 0.5
_WITHOUT_PODS_SETPOINT: Final = 0.7


class Inherited(Struct, frozen=True):
    """What comes from Cluster Autoscaler."""

    settings: Mapping[str, Setting] = {}
    priorities: Mapping[str, int] = {}
    limits: Mapping[str, tuple[int, int]] = {}  # a group's least and most nodes


class PoolFile(Struct, frozen=True):
    groups: list[str]
    nodes: int
    usage: float | None  # of the most constrained resource on its busy nodes
    setpoint: float
    text: str
    direct_entries: Sequence[Mapping[str, Any]]


class Aim(Struct, frozen=True):
    """What the user asks for beyond today's state."""

    setpoint: float | None = None
    consolidates: bool = False
    direct_entries: Sequence[Mapping[str, Any]] = ()


def pool_file(groups: Sequence[Group], cluster: Cluster, inherited: Inherited, pools: int, aim: Aim) -> PoolFile:
    state = PoolState(Snapshot(0, tuple(groups), cluster), _NET_OF_DAEMONS, Memory())
    nodes = [member.node for member in state.members() if member.node]
    supply = Resources.total(node_size(node, _NET_OF_DAEMONS) for node in nodes if node.load.tasks)
    usage = max((state.allocated[name] / supply[name] for name in RESOURCES if supply[name] > 0), default=None)
    carried = dict(inherited.settings)
    setpoint = _setpoint(usage, carried.pop(LEAST_SETPOINT, Setting(_LEAST_SETPOINT, "the least that init sets")))
    if aim.setpoint or aim.consolidates:
        setpoint = Setting(aim.setpoint or 1, "the usage that nodes are packed to")
    least, most = _limits(groups, inherited.limits)
    if total := carried.pop(MOST_NODES, None):
        # What is left of the cluster's limit is shared equally, so that all the pools together stay within it.
        share = state.target + max(total.value - len(cluster.nodes), 0) // pools
        if share < most.value:
            most = Setting(max(share, least.value), f"this pool's share of {total.origin}")
    most_tasks = max([inference.STARTER_TASKS_TO_KILL, *(len(node.load.tasks) for node in nodes)])
    settings = {
        "scaling_limits.min_capacity": least,
        MOST_NODES: most,
        "scaling_limits.max_weight_to_remove": Setting(Policy().max_weight_to_remove, "nodes removed at once"),
        "scaling_limits.max_tasks_to_kill": Setting(most_tasks, "pods evicted at once"),
        LEAST_SETPOINT: setpoint,
        "autoscaling.buy_headroom": Setting(False, "launch nodes only for pods, and keep no idle ones"),
        "autoscaling.target_capacity_margin": Setting(0),
        "autoscaling.scale_down_delay_seconds": Setting(600),
        "autoscale_signal.parameters": Setting({"pending_pods_multiplier": 1}),
        "exclude_daemonset_pods": Setting(True, "so that a pool with only DaemonSet pods goes to zero"),
    } | carried
    if aim.consolidates:
        settings["consolidation.enabled"] = Setting(True, "replace nodes by cheaper ones")
        least_saving = Setting(inference.THRIFTY_SAVING_PER_EVICTION, "as savings assumes; raise it to evict less")
        settings["consolidation.min_saving_per_eviction"] = least_saving
    boot = settings.get("autoscaling.boot_timeout_seconds")
    if boot and boot.value > Policy().orphan_instance_uptime_threshold_seconds:
        settings["autoscaling.orphan_instance_uptime_threshold_seconds"] = boot
    entries = [{"asg": {"name": group.id} | _priority(inherited.priorities.get(group.id))} for group in groups]
    text = yaml.safe_dump({"resource_groups": [*entries, *aim.direct_entries]}, sort_keys=False) + _commented(settings)
    return PoolFile([group.id for group in groups], len(nodes), usage, setpoint.value, text, aim.direct_entries)


def _setpoint(usage: float | None, least: Setting) -> Setting:
    if usage is None:
        return Setting(max(_WITHOUT_PODS_SETPOINT, least.value), "no pod runs in the pool yet")
    today = min(math.ceil(round(usage * 100, 6)) / 100, 1)
    if today < least.value:
        return Setting(least.value, f"{least.origin}; the usage today is {today:g}")
    return Setting(max(today, 0.01), "the usage today; raise it to pack the pods more tightly")


def _limits(groups: Sequence[Group], limits: Mapping[str, tuple[int, int]]) -> tuple[Setting, Setting]:
    """Cluster Autoscaler neither grows a group to the minimum in --nodes, nor shrinks it to the maximum."""
    least = most = 0
    for group in groups:
        low, high = limits.get(group.id, (group.min_size, group.max_size))
        least += max(min(low, group.desired), group.min_size)
        most += min(max(high, group.desired), group.max_size)
    flag = ", and --nodes" if any(group.id in limits for group in groups) else ""
    return Setting(least, f"the groups' MinSize{flag}"), Setting(most, f"the groups' MaxSize{flag}")


def _priority(level: int | None) -> dict[str, Any]:
    return {"priority": level} if level else {}


def _commented(settings: Mapping[str, Setting]) -> str:
    sections: dict[str, list[str]] = {}
    for key, setting in settings.items():
        section, _, name = key.rpartition(".")
        value = setting.value
        text = f"{value:f}".rstrip("0").rstrip(".") if isinstance(value, float) else json.dumps(value)
        line = f"{'  ' * bool(section)}{name}: {text}"
        sections.setdefault(section, []).append(f"{line:41} # {printable(setting.origin)}" if setting.origin else line)
    return "".join(f"{name}:\n" * bool(name) + "\n".join(lines) + "\n" for name, lines in sections.items())
