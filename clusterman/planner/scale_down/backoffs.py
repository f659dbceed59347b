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
    for removal in plan.removals:
        if removal.pods and removal.draining_since is None:
            last = histories.get(removal.instance_id)
            histories[removal.instance_id] = DrainHistory(last.attempts + 1 if last else 1, now)
    return histories


def next_evicted(pool: PoolState, plan: Plan) -> dict[str, Evicted]:
    now, memory = pool.now, pool.memory
    result = {
        workload: evicted
        for workload, evicted in memory.evicted.items()
        if now - evicted.last_at < _REPLACEMENT_SECONDS or now - _backoff_end(pool, evicted) < _HISTORY_SECONDS
    }
    for pod in pool.snapshot.cluster.pending if result and pool.demand.trials else ():
        trial, evicted = pool.demand.trials.get(pod.uid, Trial()), result.get(_workload(pod))
        refused = trial.refused_through is not None or trial.futile_at is not None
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


def _workload(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.owner}"


def _backoff_end(pool: PoolState, evicted: Evicted) -> float:
    return evicted.refused_at + doubled_backoff(evicted.refusals, pool.policy) if evicted.refusals else 0.0
