"""Decisions from files, for `clusterman plan`."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct, structs

from clusterman.config import signal_schema
from clusterman.config.loading import load_settings, load_simulation
from clusterman.config.locating import choices
from clusterman.config.settings import SignalSettings, SimulationSettings
from clusterman.core.groups import Group
from clusterman.core.memory import Memory
from clusterman.core.nodes import Cluster
from clusterman.core.policy import Policy
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import PoolId, Record
from clusterman.core.resources import Request
from clusterman.core.snapshot import Reading, Snapshot
from clusterman.core.wording import count, moment, some
from clusterman.errors import ConfigError
from clusterman.planner.inputs import KIND, Inputs
from clusterman.planner.pool import inference
from clusterman.planner.pool.state import PoolState
from clusterman.readings import SignalReader
from clusterman.signals import PendingPodsSignal, SignalSet, SignalSource
from clusterman.simulator.store import MemoryStore
from clusterman.traces.files import read_bytes
from clusterman.wiring.signals import build_signals

_Assumed = tuple[Inputs, list[str]]
_SNAPSHOT = re.compile(rf'"kind":\s*"{KIND}"')
_STARTER = Policy(max_tasks_to_kill=inference.STARTER_TASKS_TO_KILL)


class Config(Struct, frozen=True):
    service_file: Path | None
    directory: Path | None
    cluster: str | None
    pool: str | None
    scheduler: str | None
    pool_file: Path | None
    overrides: list[str]

    @property
    def has_files(self) -> bool:
        return bool(self.cluster or self.pool_file)

    def load(self, pool: PoolId, base: Policy) -> SimulationSettings:
        service_file, pool_file = self.service_file, self.pool_file
        if self.cluster:
            files = load_settings(service_file, self.cluster, pool.pool, self.scheduler, self.directory).files
            service_file, pool_file = files[0], pool_file or files[1]
        elif service_file and not pool_file:
            raise ConfigError("--env-config-path needs --cluster, or --pool-config")
        return load_simulation(pool, pool_file, service_file, self.overrides, base)


def plans_from(paths: Sequence[Path], config: Config) -> list[tuple[Record, list[str]]]:
    """Returns a decision for each pool in the files, with the assumptions behind it."""
    texts = {str(path): _read(path) for path in paths}
    snapshots = [name for name, text in texts.items() if _SNAPSHOT.search(text)]
    if snapshots and len(texts) > 1:
        raise ConfigError(f"{snapshots[0]} is a snapshot, which is complete; give no other file with it")
    plans = [_replay(snapshots[0], texts[snapshots[0]], config)] if snapshots else list(_infer(texts, config))
    return [(inputs.decision(), assumptions) for inputs, assumptions in plans]


def _read(path: Path) -> str:
    data = read_bytes(Path("/dev/stdin") if str(path) == "-" else path)
    try:
        return data.decode(json.detect_encoding(data))  # PowerShell's > writes UTF-16
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: is not text; save kubectl's output as it is") from None


def _replay(origin: str, text: str, config: Config) -> _Assumed:
    try:
        inputs = Inputs.decode(text.encode())
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{origin}: is not a snapshot that can be used: {error}") from None
    if not config.cluster and config.pool not in (None, inputs.pool.pool):
        raise ConfigError(
            f"{origin}: has no pool {config.pool}; {choices(config.pool or '', [inputs.pool.pool], 'pools')}"
        )
    if not (config.has_files or config.overrides or config.service_file):
        return inputs, []
    settings = config.load(structs.replace(inputs.pool, pool=config.pool or inputs.pool.pool), inputs.policy)
    policy = structs.replace(settings.policy, pool=inputs.pool.pool)
    if not config.has_files and not any(text.strip().startswith("autoscale_signal") for text in config.overrides):
        policy = structs.replace(policy, spare_pods=inputs.policy.spare_pods)
        return structs.replace(inputs, policy=policy), ["the signals' request is the one in the snapshot"]
    saved = {share.signal: share.request for share in inputs.reading.shares}
    replanned, assumptions = _with_signals(inputs.pool, policy, inputs.snapshot, inputs.memory, settings, saved)
    lasting = tuple(
        doubt for doubt in inputs.reading.doubts if doubt.code in (ReasonCode.STORE_FAILED, ReasonCode.MISSING_METRICS)
    )
    reading = structs.replace(replanned.reading, doubts=replanned.reading.doubts + lasting)
    return structs.replace(replanned, reading=reading), assumptions


def _with_signals(
    pool: PoolId,
    policy: Policy,
    snapshot: Snapshot,
    memory: Memory,
    settings: SimulationSettings,
    saved: dict[str, Request | None],
) -> _Assumed:
    chosen = settings.signal or settings.default_signal
    others = [each.label for each in chosen.each if each.kind not in signal_schema.SELF_CONTAINED]
    signals: SignalSet | None = None
    if missing := [label for label in others if label not in saved]:
        assumptions = [f"signal {some(missing)} cannot be asked from files, so the pending-pods signal is used instead"]
    else:
        assumptions = [f"signal {label} gives the same answer as in the snapshot" for label in others]
        signals = build_signals(chosen, _never_asked, saved)
    reader = SignalReader(pool, MemoryStore(), signals, PendingPodsSignal())
    policy = structs.replace(policy, spare_pods=reader.spare_pods)
    reading: Reading = reader.read(PoolState(snapshot, policy, memory), growth_only=False)
    return Inputs(pool, policy, snapshot, memory, reading), assumptions


def _never_asked(signal: SignalSettings) -> SignalSource:
    raise ConfigError(f"signal {signal.label} cannot be asked from files")


def _infer(texts: dict[str, str], config: Config) -> Iterator[_Assumed]:
    from clusterman.kubernetes.saved import EXPORT, SavedCluster

    named = PoolId(config.cluster or "saved", config.pool or inference.DEFAULT_POOL)
    settings = config.load(named, _STARTER)
    saved = SavedCluster(settings.safe_to_evict)
    for origin, text in texts.items():
        saved.add(text, origin)
    if not saved.kinds["Node"]:
        held = some([count(n, kind) for kind, n in (saved.kinds + saved.ignored).items()], 10) or "an empty list"
        raise ConfigError(f"the files hold {held}, but no Node; save `{EXPORT}`")
    cluster = saved.cluster()
    # Nodes that are not on a cloud have no provider id.
    nodes = tuple(structs.replace(node, instance_id=node.instance_id or node.name) for node in cluster.nodes)
    any_pods = cluster.pending or any(node.pods for node in nodes)
    doubts = () if any_pods else ("the files hold no pods of these nodes, so they only look idle",)
    cluster = structs.replace(cluster, nodes=nodes, doubts=doubts)
    workers = [node for node in nodes if inference.is_worker(node)] or nodes
    pools = inference.infer_pools(workers, settings.policy)

    labels = sorted({label for node in workers if (label := inference.group_label(node))})
    assumptions = [
        f"the time is {moment(saved.latest)}, when the newest object was created",
        f"groups are identified by {some(labels, 5) or 'their cpus and taints'}",
        "each node is an instance of weight 1, in a group that can grow without limit and has nothing booting",
        *_gaps(cluster, saved.kinds["PodDisruptionBudget"], saved.pods_on_missing_nodes(), len(nodes) - len(workers)),
    ]
    if saved.ignored:
        kinds = some([f"{kind} ({number:,})" for kind, number in sorted(saved.ignored.items())], 10)
        assumptions.append(f"objects of these kinds can be ignored: {kinds}")
    if not config.has_files:
        policy = settings.policy
        assumptions.append(
            f"setpoint {policy.setpoint:g}, margin {policy.target_capacity_margin:g}, and at most "
            f"{policy.max_weight_to_remove} nodes and {policy.max_tasks_to_kill:g} pods removed at once; "
            "--set changes them"
        )
    for name, groups, note in _chosen(pools, config, settings.policy):
        policy = structs.replace(settings.policy, pool=name)
        snapshot = Snapshot(saved.latest, groups, cluster)
        inputs, notes = _with_signals(structs.replace(named, pool=name), policy, snapshot, Memory(), settings, {})
        yield inputs, [*assumptions, note, *notes]


def _chosen(
    pools: dict[str, tuple[Group, ...]], config: Config, policy: Policy
) -> list[tuple[str, tuple[Group, ...], str]]:
    """The pools to plan for, each with the assumption behind it."""
    name = config.pool or (inference.DEFAULT_POOL if config.cluster else None)
    if name is None or name in pools:
        rule = (
            f"nodes form pools by {policy.node_label_key}; without it, a tainted group is a pool, and the rest are one"
        )
        return [(pool, groups, rule) for pool, groups in pools.items() if name in (None, pool)]
    groups = {group.id: group for members in pools.values() for group in members}
    if name in groups:
        return [(name, (groups[name],), f"pool {name} is the group of that name")]
    if config.cluster and list(pools) == [inference.DEFAULT_POOL]:
        note = f"no node is labelled {policy.node_label_key}={name}, so every worker is taken to be in that pool"
        return [(name, pools[inference.DEFAULT_POOL], note)]
    raise ConfigError(f"the files have no pool {name}; {choices(name, [*pools, *groups], 'pools and groups')}")


def _gaps(cluster: Cluster, budgets: int, on_missing_nodes: int, left_out: int) -> Iterator[str]:
    pods = [*cluster.pending, *(pod for node in cluster.nodes for pod in node.pods)]
    if left_out:
        yield f"{count(left_out, 'control-plane or Fargate node')} can be neither added nor removed"
    if len(namespaces := {pod.namespace for pod in pods}) == 1:
        yield f"there are no pods outside namespace {namespaces.pop()}; if there are, pass kubectl --all-namespaces"
    if on_missing_nodes:
        yield f"{count(on_missing_nodes, 'pod')} on nodes that the files do not hold can be ignored"
    if pods and not budgets:
        yield "there are no disruption budgets"
    if cluster.volumes is None and any(pod.claims for pod in pods):
        yield "volumes can attach in any zone, since the files hold no pvc and pv"
