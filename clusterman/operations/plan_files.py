"""Decisions from files, for `clusterman plan`."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct, structs

from clusterman.aws.price_estimates import LIST_RATES_SOURCE
from clusterman.config import signal_schema
from clusterman.config.loading import load_settings, load_simulation
from clusterman.config.locating import choices
from clusterman.config.selection import Selection
from clusterman.config.settings import SignalSettings, SimulationSettings
from clusterman.core.groups import Group
from clusterman.core.memory import Memory
from clusterman.core.nodes import Cluster
from clusterman.core.plan import Share
from clusterman.core.policy import Policy
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import PoolId, Record
from clusterman.core.snapshot import Reading, Snapshot
from clusterman.core.wording import count, moment, some
from clusterman.cycle.together import Observed, decide_together
from clusterman.errors import ConfigError
from clusterman.kubernetes.documents import EXPORT, json_documents
from clusterman.operations.inspection import dry_run_of
from clusterman.operations.plan_costs import PlanCost, cost_of, with_estimates
from clusterman.operations.plan_prices import with_prices
from clusterman.operations.savings.prices import USUAL_SPOT_DISCOUNT
from clusterman.operations.unused import (
    ONLY_FOR_A_LIVE_POOL,
    ONLY_FOR_A_SIMULATION,
    unused_overrides,
    unused_without_cluster,
)
from clusterman.planner.inputs import KIND, Inputs, decode_all
from clusterman.planner.pool import inference
from clusterman.planner.pool.state import PoolState
from clusterman.readings import SignalReader
from clusterman.signals import PendingPodsSignal, SignalSet, SignalSource
from clusterman.simulator.store import MemoryStore
from clusterman.traces.files import read_bytes
from clusterman.wiring.signals import build_signals

_Assumed = tuple[Inputs, list[str]]
_SNAPSHOT = re.compile(rf'"kind":\s*"{KIND}"'.encode())
_UNUSED_KEYS = (*ONLY_FOR_A_LIVE_POOL, *ONLY_FOR_A_SIMULATION, "autoscale_signal.period_minutes")
_ON_DEMAND = "on_demand_prices applies to every node that is not labelled as spot"
_ESTIMATES = f"prices are estimates from {LIST_RATES_SOURCE}, and spot costs {USUAL_SPOT_DISCOUNT:.0%} less"
_STARTER = Policy(max_tasks_to_kill=inference.STARTER_TASKS_TO_KILL)


class Config(Struct, frozen=True):
    service_file: Path | None
    directory: Path | None
    cluster: str | None
    pool: str | None
    scheduler: str | None
    pool_file: Path | None
    overrides: list[str]
    together: Sequence[str] | None = None  # pools that decide as in one process. Empty for all of them
    group_label: str | None = None

    @property
    def has_files(self) -> bool:
        return bool(self.cluster or self.pool_file)

    def overrides_of(self, section: str) -> list[str]:
        return [text for text in self.overrides if text.strip().startswith(section)]

    def common(self, pool: PoolId) -> SimulationSettings:
        """For reading the files. With several pools of a cluster, it is the first one's."""
        if self.cluster and self.together is not None:
            if self.pool_file:
                raise ConfigError(
                    "with --cluster and several pools, each pool has its own file; leave out --pool-config"
                )
            pool = structs.replace(pool, pool=self.configured()[0])
        return self.load(pool, _STARTER)

    def configured(self) -> list[str]:
        selection = Selection(
            self.cluster or "", self.together or None, "kubernetes", self.service_file, self.directory
        )
        return [pool.pool for pool in selection.pools(selection.installation())]

    def load(self, pool: PoolId, base: Policy) -> SimulationSettings:
        if not self.cluster:
            if self.service_file and not self.pool_file:
                raise ConfigError("--env-config-path needs --cluster, or --pool-config")
            return load_simulation(pool, self.pool_file, self.service_file, self.overrides, base)
        live = load_settings(self.service_file, self.cluster, pool.pool, self.scheduler, self.directory)
        settings = load_simulation(pool, self.pool_file or live.files[1], live.files[0], self.overrides, base)
        # The cluster's entry in the service file can name another annotation that protects a pod.
        annotations = dict.fromkeys((*settings.safe_to_evict, *live.kubernetes.safe_to_evict))
        return structs.replace(settings, safe_to_evict=tuple(annotations))


class Plans(Struct, frozen=True):
    each: list[tuple[Record, list[str]]]  # a decision for each pool, with the assumptions behind it
    warnings: list[str]
    costs: list[PlanCost]


def plans_from(paths: Sequence[Path], config: Config) -> Plans:
    files = {str(path): json_documents(_read(path), str(path)) for path in paths}
    snapshots = [name for name, documents in files.items() if documents and _SNAPSHOT.search(documents[0])]
    if snapshots and len(files) > 1:
        raise ConfigError(f"{snapshots[0]} is a snapshot, which is complete; give no other file with it")
    warnings: list[str] = []
    if snapshots:
        plans = [_replay(each, config, warnings) for each in _saved_pools(snapshots[0], files[snapshots[0]][0], config)]
        warnings += unused_overrides(config.overrides, ["safe_to_evict_key"], "on a snapshot, which has no annotations")
        warnings += ["--group-label has no effect on a snapshot, which has its groups"] * bool(config.group_label)
    else:
        plans = list(_infer(files, config, warnings))
    warnings += unused_overrides(config.overrides, _UNUSED_KEYS, "on a plan from files")
    if not config.cluster:
        warnings += unused_without_cluster(config.scheduler, config.directory)
    each = [(dry_run_of(inputs), assumptions) for inputs, assumptions in plans]
    costs = (cost_of(inputs, record) for (inputs, _), (record, _) in zip(plans, each, strict=True))
    return Plans(each, warnings, [cost for cost in costs if cost])


def _read(path: Path) -> bytes:
    return read_bytes(Path("/dev/stdin") if str(path) == "-" else path)


def _saved_pools(origin: str, data: bytes, config: Config) -> list[Inputs]:
    try:
        pools = decode_all(data)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{origin}: is not a snapshot that can be used: {error}") from None
    if config.cluster and len(pools) == 1 and not config.together:
        return pools  # it may be tried with the config of any pool
    names, known = config.together or [*filter(None, [config.pool])], [inputs.pool.pool for inputs in pools]
    if missing := [name for name in names if name not in known]:
        raise ConfigError(f"{origin}: has no pool {missing[0]}; {choices(missing[0], known, 'pools')}")
    return [inputs for inputs in pools if not names or inputs.pool.pool in names]


def _replay(inputs: Inputs, config: Config, warnings: list[str]) -> _Assumed:
    if not (config.has_files or config.overrides or config.service_file):
        return inputs, []
    settings = config.load(structs.replace(inputs.pool, pool=config.pool or inputs.pool.pool), inputs.policy)
    warnings += settings.warnings
    policy = structs.replace(settings.policy, pool=inputs.pool.pool)
    snapshot, price_notes = _repriced(inputs, settings, config)
    if snapshot.neighbours:
        price_notes.append("each pool has the same pending pods, and the same view of the others, as in the snapshot")
    if not config.has_files and not config.overrides_of("autoscale_signal"):
        policy = structs.replace(policy, spare_pods=inputs.policy.spare_pods)
        replanned = structs.replace(inputs, policy=policy, snapshot=snapshot)
        return replanned, ["the signals' request is the one in the snapshot", *price_notes]
    saved = {share.signal: share for share in inputs.reading.shares}
    replanned, assumptions = _with_signals(inputs.pool, policy, snapshot, inputs.memory, settings, saved)
    lasting = tuple(
        doubt for doubt in inputs.reading.doubts if doubt.code in (ReasonCode.STORE_FAILED, ReasonCode.MISSING_METRICS)
    )
    reading = structs.replace(replanned.reading, doubts=replanned.reading.doubts + lasting)
    return structs.replace(replanned, reading=reading), assumptions + price_notes


def _repriced(inputs: Inputs, settings: SimulationSettings, config: Config) -> tuple[Snapshot, list[str]]:
    """A snapshot does not say which of its prices are spot prices, so only an explicit --set replaces one."""
    if not settings.on_demand_prices:
        return inputs.snapshot, []
    typed = load_simulation(inputs.pool, None, None, config.overrides_of("on_demand_prices")).on_demand_prices
    snapshot = with_prices(with_prices(inputs.snapshot, settings.on_demand_prices, replace=False), typed, replace=True)
    kept = "the snapshot's prices are kept, unless --set on_demand_prices replaces them"
    return snapshot, [kept, *[_ON_DEMAND] * (snapshot != inputs.snapshot)]


def _with_signals(
    pool: PoolId,
    policy: Policy,
    snapshot: Snapshot,
    memory: Memory,
    settings: SimulationSettings,
    saved: dict[str, Share],
) -> _Assumed:
    policy, read, assumptions = _signals(pool, policy, settings, saved)
    return Inputs(pool, policy, snapshot, memory, read(PoolState(snapshot, policy, memory))), assumptions


def _signals(
    pool: PoolId, policy: Policy, settings: SimulationSettings, saved: dict[str, Share]
) -> tuple[Policy, Callable[[PoolState], Reading], list[str]]:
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
    return policy, functools.partial(reader.read, growth_only=False), assumptions


def _never_asked(signal: SignalSettings) -> SignalSource:
    raise ConfigError(f"signal {signal.label} cannot be asked from files")


def _infer(files: dict[str, list[bytes]], config: Config, warnings: list[str]) -> Iterator[_Assumed]:
    from clusterman.kubernetes.saved import SavedCluster

    named = PoolId(config.cluster or "saved", config.pool or inference.DEFAULT_POOL)
    settings = config.common(named)
    saved = SavedCluster(settings.safe_to_evict)
    warnings += settings.warnings
    for origin, documents in files.items():
        saved.add(documents, origin)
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
    inference.check_label(workers, config.group_label)
    pools = inference.infer_pools(workers, settings.policy, config.group_label)

    labels = sorted({label for node in workers if (label := inference.group_label(node, config.group_label))})
    assumptions = [
        f"the time is {moment(saved.latest)}, when the newest object was created",
        f"groups are identified by {some(labels, 5) or 'their cpus and taints'}",
        "each node is an instance of weight 1, in a group that can grow without limit and has nothing booting",
        *_gaps(cluster, saved.kinds["PodDisruptionBudget"], saved.pods_on_missing_nodes(), len(nodes) - len(workers)),
        *saved.claim_gaps(),
    ]
    if settings.on_demand_prices:
        assumptions.append(_ON_DEMAND)
    else:
        pools = with_estimates(pools, workers)
        assumptions += [_ESTIMATES] * any(group.estimated_prices for groups in pools.values() for group in groups)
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
    if config.together is not None:
        for inputs, notes in _together(pools, Snapshot(saved.latest, (), cluster), named, config, settings, warnings):
            yield inputs, [*assumptions, *notes]
        return
    if config.pool is None and not config.cluster and len(pools) > 1 and cluster.pending:
        assumptions.append("each pool decides alone, so several may grow for one pod; with --all-pools only one does")
    for name, groups, note in _chosen(pools, config, settings.policy):
        policy = structs.replace(settings.policy, pool=name)
        snapshot = with_prices(Snapshot(saved.latest, groups, cluster), settings.on_demand_prices, replace=True)
        inputs, notes = _with_signals(structs.replace(named, pool=name), policy, snapshot, Memory(), settings, {})
        yield inputs, [*assumptions, note, *notes]


def _together(
    pools: dict[str, tuple[Group, ...]],
    seen: Snapshot,
    named: PoolId,
    config: Config,
    common: SimulationSettings,
    warnings: list[str],
) -> Iterator[_Assumed]:
    names = config.configured() if config.cluster else config.together or list(pools)
    observed, notes, absent = list[Observed](), list[list[str]](), dict[str, str]()
    for name in names:
        if config.cluster and name not in {*pools, *(group.id for groups in pools.values() for group in groups)}:
            absent[name] = "the files hold no node of this pool"
            continue
        pool = structs.replace(named, pool=name)
        settings = config.load(pool, _STARTER) if config.cluster else common
        warnings += [warning for warning in settings.warnings if warning not in warnings]
        ((_, groups, note),) = _chosen(pools, structs.replace(config, pool=name), settings.policy)
        policy, read, assumptions = _signals(pool, structs.replace(settings.policy, pool=name), settings, {})
        snapshot = with_prices(structs.replace(seen, groups=groups), settings.on_demand_prices, replace=True)
        observed.append((pool, PoolState(snapshot, policy, Memory()), read))
        notes.append([note, *assumptions])
    if not observed:
        raise ConfigError(
            f"the files hold no node of {some(names)}; nodes name their pool by {common.policy.node_label_key}"
        )
    groups_used = Counter(group.id for _, state, _ in observed for group in state.snapshot.groups)
    if len(observed) > 1 and (twice := [name for name in names if name not in pools and groups_used[name] > 1]):
        raise ConfigError(f"group {twice[0]} is also part of another pool that was named; leave one of them out")
    left_out = [f"the files hold no node of {some(list(absent))}, so no pod goes there"] if absent else []
    return zip(decide_together(observed, absent), ([*each, *left_out] for each in notes), strict=True)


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
