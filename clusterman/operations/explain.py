"""Explaining a decision, a node or a pod, for `why`."""

import itertools
import time

from msgspec import Struct, structs

from clusterman.config.locating import choices
from clusterman.core.record import RELIST_SECONDS, Record
from clusterman.core.wording import duration, moment
from clusterman.errors import ConfigError
from clusterman.history import records_backwards
from clusterman.operations.inspection import dry_run_of, inspecting, recent_cycles
from clusterman.planner.inputs import Inputs
from clusterman.planner.reports.why import Explanation, explain_node, explain_pod, node_in_plan, pod_in_plan
from clusterman.wiring.adapters import Adapters


class Chosen(Struct, frozen=True):
    record: Record
    note: str  # its age and kind
    warning: str | None = None


def parse_subject(subject: str) -> tuple[str, str]:
    """Returns "node" or "pod", and the name."""
    kind, _, name = subject.strip().partition("/")
    kind = {"node": "node", "nodes": "node", "pod": "pod", "pods": "pod"}.get(kind.lower(), "")
    if not kind or not name or name.count("/") > (kind == "pod"):
        raise ConfigError(f"{subject!r:.80} is not a subject; write node/NAME or pod/NAMESPACE/NAME")
    return kind, f"default/{name}" if kind == "pod" and "/" not in name else name


def decision_at(pool: Adapters, when: float | None) -> Chosen:
    """The decision that was active then. Without `when`, the latest, or a new one if none is recorded."""
    if chosen := recorded_decision(pool, when):
        return chosen
    with inspecting(pool) as inspector:
        return decision_now(inspector.inputs())


def decision_now(inputs: Inputs) -> Chosen:
    return Chosen(dry_run_of(inputs), "none is recorded; this is what it would be now")


def recorded_decision(pool: Adapters, when: float | None) -> Chosen | None:
    """None only without `when`."""
    now = time.time()
    latest = list(itertools.islice(records_backwards(pool.store, 0, when or now + 3600), 30))
    if not latest and when is not None:
        ever = "none is recorded at all" if not pool.store.records(0, now, 1) else "see `clusterman history`"
        raise ConfigError(f"--at: {pool.store_name} has no decision from {moment(when)} or before; {ever}")
    if not latest:
        return None
    # A dry run, or a growth-only cycle that did nothing, must not hide the daemon's periodic decision.
    near = [record for record in latest if latest[0].timestamp - record.timestamp <= 2 * pool.settings.period_seconds]
    record = min(near, key=lambda record: (record.dry_run, record.growth_only and not record.eventful))
    warning = f"no daemon has used {pool.store_name} recently" if when is None and not recent_cycles(pool) else None
    notes = [f"{duration(now - record.timestamp)} ago", *["a dry run"] * record.dry_run]
    return Chosen(record, ", ".join(notes + ["for growth only"] * record.growth_only), warning)


def explain_now(pool: Adapters, kind: str, name: str) -> Explanation:
    with inspecting(pool) as inspector:
        inputs = inspector.inputs()
    return explain_from(inputs, kind, name)


def explain_from(inputs: Inputs, kind: str, name: str) -> Explanation:
    state = inputs.pool_state()
    plan = inputs.decision(state)
    if kind == "pod":
        if explanation := explain_pod(state, plan, name):
            return explanation
        if inputs.pool.scheduler == "mesos":
            tasks = choices(name, (pod.key for node in state.snapshot.cluster.nodes for pod in node.pods), "tasks")
            raise ConfigError(f"there is no running task {name}; write pod/FRAMEWORK/TASK_ID; {tasks}")
        pending = choices(name, (pod.key for pod in state.snapshot.cluster.pending), "unschedulable pods")
        raise ConfigError(
            f"there is no running or unschedulable pod {name}: it may have finished, be gated, or be too new; {pending}"
        )
    if explanation := explain_node(state, plan, name, inputs.reading):
        return explanation
    known = choices(name, (member.name for member in state.members()), "pool's nodes")
    raise ConfigError(f"there is no node {name}; for one that was removed, see `clusterman history --node`; {known}")


def _last_kept(pool: Adapters, record: Record, name: str) -> Explanation | None:
    """A record that only counts its kept nodes relies on those of the hour before it, which name them."""
    for earlier in records_backwards(pool.store, record.timestamp - RELIST_SECONDS, record.timestamp):
        if earlier.dry_run == record.dry_run and (found := node_in_plan(earlier, name)):
            if found.fate != "kept" or not (others := record.kept_omitted.get(found.reasons[0].code)):
                return None
            note = f"as last recorded at {earlier.time}; this decision counts {others:,} more nodes with that reason"
            return structs.replace(found, summary=f"{found.summary} ({note})")
    return None


def explain_then(pool: Adapters, kind: str, name: str, when: float) -> Explanation:
    record = decision_at(pool, when).record
    named = (node_in_plan if kind == "node" else pod_in_plan)(record, name)
    if named is None and kind == "node" and record.kept_omitted:
        named = _last_kept(pool, record, name)
    return named or Explanation(
        subject=f"{kind}/{name}",
        timestamp=record.timestamp,
        fate="not_mentioned",
        summary=f"is not named in that decision ({record.headline})",
        reasons=record.reasons,
    )
