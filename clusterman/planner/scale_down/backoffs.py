"""Drains that gained nothing. Each one doubles the wait before the same pods are disturbed again."""

from typing import Final

from msgspec import structs

from clusterman.core.memory import LONGEST_DRAIN_BACKOFF_SECONDS, DrainHistory, Evicted, Trial, doubled_backoff
from clusterman.core.plan import Plan
from clusterman.core.pods import Pod
from clusterman.core.reasons import ReasonCode
from clusterman.core.wording import duration
from clusterman.planner.blockers import Blocker
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState

# A count is forgotten this long after its back-off has ended.
_HISTORY_SECONDS: Final = 86_400
# A pod that the scheduler refuses within this time of a drain is taken to replace one that we evicted.
_REPLACEMENT_SECONDS: Final = 900


def workload_blocker(pool: PoolState, member: Member) -> Blocker | None:
    """Such a workload got a new node after its last drain, so counting by node would never slow it down."""
    if not pool.memory.evicted or member.node is None or member.stale or member.state is State.DRAINING:
        return None
    for pod in member.node.load.tasks:
        evicted = pool.memory.evicted.get(_workload(pod))
        if evicted and (left := _backoff_end(pool, evicted) - pool.now) > 0:
            message = (
                f"after the last drain, the scheduler did not place a pod like {pod.key} where it seemed to fit; "
                f"next try in {duration(left)}"
            )
            return Blocker(ReasonCode.DRAIN_BACKOFF, message)
    return None


def next_drain_backoffs(pool: PoolState, plan: Plan) -> dict[str, float]:
    now, memory = pool.now, pool.memory
    longest = max(LONGEST_DRAIN_BACKOFF_SECONDS, pool.policy.draining.backoff_seconds)
    # A later end was computed by a clock that was wrong.
    backoffs = {instance: until for instance, until in memory.drain_backoffs.items() if now < until <= now + longest}
    for instance in (verdict.instance_id for verdict in plan.withdrawals):
        history = memory.drains.get(instance)
        # Perhaps its own evicted pods found no other place. Draining it again at once would only evict them again.
        if history and (instance in pool.demand.reserved or history.attempts > 1):
            backoffs.setdefault(instance, now + memory.drain_backoff_seconds(instance, pool.policy))
    return backoffs


def next_drain_histories(pool: PoolState, plan: Plan) -> dict[str, DrainHistory]:
    """A drain is counted when it begins, so that a crash cannot lose the count."""
    now, memory = pool.now, pool.memory
    histories = {
        instance: history
        for instance, history in memory.drains.items()
        if instance in pool.joined
        and now - history.last_at < memory.drain_backoff_seconds(instance, pool.policy) + _HISTORY_SECONDS
    }
    begun = [removal.instance_id for removal in plan.removals if removal.pods and removal.draining_since is None]
    live_pods = _live_pods(pool) if begun else 0
    for instance in begun:
        last = histories.get(instance)
        histories[instance] = DrainHistory(last.attempts + 1 if last else 1, now, live_pods)
    return histories


def next_evicted(pool: PoolState, plan: Plan) -> dict[str, Evicted]:
    now, memory = pool.now, pool.memory
    result = {
        workload: evicted
        for workload, evicted in memory.evicted.items()
        if now - evicted.last_at < _REPLACEMENT_SECONDS or now - _backoff_end(pool, evicted) < _HISTORY_SECONDS
    }
    stranded = _stranded_its_pods(pool, plan)
    for pod in pool.snapshot.cluster.pending if result and (stranded or pool.demand.trials) else ():
        trial, evicted = pool.demand.trials.get(pod.uid, Trial()), result.get(_workload(pod))
        refused = stranded or trial.refused_through is not None or trial.futile_at is not None
        if not refused or evicted is None or _backoff_end(pool, evicted) > now:
            continue
        if evicted.last_at > max(evicted.refused_at, now - _REPLACEMENT_SECONDS):
            result[_workload(pod)] = Evicted(evicted.last_at, evicted.refusals + 1, now)
    draining = {removal.instance_id for removal in plan.removals if removal.pods}
    for member in pool.members() if draining else ():
        if member.node and member.instance.id in draining:
            for workload in {_workload(pod) for pod in member.node.load.tasks if pod.owner}:
                result[workload] = structs.replace(result.get(workload, Evicted(now)), last_at=now)
    return dict(sorted(result.items()))


def _stranded_its_pods(pool: PoolState, plan: Plan) -> bool:
    """Whether a drain is cancelled for pending pods although no pod was added.

    The scheduler then used the room otherwise than we expected, and would do so again for the next node.
    """
    cancelled = (verdict.instance_id for verdict in plan.withdrawals if verdict.reason.code == ReasonCode.NEEDED_AGAIN)
    before = {history.live_pods for instance in cancelled if (history := pool.memory.drains.get(instance))}
    return bool(before) and _live_pods(pool) in before


def _live_pods(pool: PoolState) -> int:
    cluster = pool.snapshot.cluster
    return len(cluster.pending) + sum(not pod.terminating for node in cluster.nodes for pod in node.load.tasks)


def _workload(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.owner}"


def _backoff_end(pool: PoolState, evicted: Evicted) -> float:
    """The pending pod starts the scale-down delay again, so a wait within that delay would change nothing."""
    if not evicted.refusals:
        return 0.0
    return evicted.refused_at + pool.policy.scale_down_delay_seconds + doubled_backoff(evicted.refusals, pool.policy)
