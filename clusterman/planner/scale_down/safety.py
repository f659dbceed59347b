"""Whether one instance can be removed without harm: protections, budgets and fit."""

from collections.abc import Sequence

from clusterman.core.matching import CLOCK_SLACK_SECONDS
from clusterman.core.nodes import Node
from clusterman.core.pods import Pod
from clusterman.core.policy import DrainMode, Policy
from clusterman.core.protection import protection_of
from clusterman.core.reasons import ReasonCode
from clusterman.core.tolerating import has_returned, may_end_with, tolerates_drain
from clusterman.core.wording import duration
from clusterman.planner.blockers import Blocker, Scope
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import Member
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.backoffs import workload_blocker


def unremovable(pool: PoolState, member: Member) -> Blocker | None:
    """What keeps this instance, whatever else is removed."""
    policy, instance, node = pool.policy, member.instance, member.node
    if member.drained_by_other:
        message = "a drain request or `clusterman manage` is draining it"
        return Blocker(ReasonCode.DRAINED_BY_OTHER, message, Scope.MOMENT)
    if instance.protection:
        return Blocker(ReasonCode.PROTECTED, instance.protection)
    if cause := pool.groups[member.group].cloud.cannot_shrink:
        return Blocker(ReasonCode.GROUP_BUSY, cause, Scope.POOL)
    if pool.memory.just_ended(instance.id, pool.now):
        return Blocker(ReasonCode.ENDING, "its termination has been requested", Scope.MOMENT)
    if (until := pool.memory.drain_backoffs.get(instance.id, 0)) > pool.now:
        message = f"its last removal did not finish; next try in {duration(until - pool.now)}"
        return Blocker(ReasonCode.DRAIN_BACKOFF, message)
    if waiting := pool.demand.reserved.get(instance.id):
        if not waiting[0].uid:
            return Blocker(ReasonCode.HEADROOM, "it holds room that the headroom signal asks for")
        return Blocker(ReasonCode.AWAITED, f"pending pod {waiting[0].key} is expected on it", Scope.MOMENT)
    if node is None:
        return None
    if pool.snapshot.neighbours and (promise := pool.snapshot.neighbours.promise_on(node.name)):
        message = f"pool {promise.pool} counts on its room for the pods of {promise.origin}"
        return Blocker(ReasonCode.ROOM_PROMISED, message, Scope.MOMENT)
    if cause := _node_protection(pool, member, node):
        return Blocker(ReasonCode.PROTECTED, cause)
    if pool.health.halt and not node.ready and node.load.tasks and not member.interrupted:
        return Blocker(ReasonCode.REPAIR_HALTED, f"its pods may be running, and {pool.health.halt}")
    if policy.min_node_age_seconds and pool.age(member) < policy.min_node_age_seconds:
        message = f"it is younger than min_node_age_seconds ({policy.min_node_age_seconds:g})"
        return Blocker(ReasonCode.TOO_YOUNG, message)
    return workload_blocker(pool, member)


def unremovable_now(ledger: Ledger, member: Member) -> Blocker | None:
    """As `unremovable`, and also blocked by the cycle's doubt."""
    blocker = unremovable(ledger.pool, member)
    if blocker is None and ledger.doubt:
        return Blocker(ReasonCode.DOUBT, ledger.doubt.message, Scope.POOL)
    return blocker


def reserve(ledger: Ledger, member: Member, *, in_turn: bool = False) -> Blocker | None:
    """Charge the removal to every budget and reschedule its pods. Or change nothing, and say what prevents it.

    Pods that are evicted `in_turn` belong to a replacement, which has found their places itself.
    """
    policy = ledger.pool.policy
    if blocker := over_budget(ledger, member, in_turn=in_turn):
        return blocker
    node = None if in_turn else member.node
    if node and (problem := ledger.placements.reschedule(node, pods_to_move(policy, member))):
        return Blocker(ReasonCode.NO_ROOM, problem)
    ledger.budgets.charge(member, pods_to_evict(policy, member))
    return None


def over_budget(ledger: Ledger, member: Member, *, in_turn: bool = False) -> Blocker | None:
    policy, budgets = ledger.pool.policy, ledger.budgets
    if blocker := budgets.over_weight(member):
        return blocker
    evicted = pods_to_evict(policy, member)
    return (
        _tolerating(member.node, evicted if in_turn or member.is_evicted_under(policy) else ())
        or budgets.over_tasks(member, evicted)
        or budgets.over_disruptions(member, evicted, in_turn=in_turn)
        or budgets.over_cluster(member)
    )


def pods_to_move(policy: Policy, member: Member) -> list[Pod]:
    """The tasks that need a place on another node."""
    if member.node is None or policy.draining.mode is DrainMode.WAIT:
        return []
    # Room for a pod that is stuck on a failed node is bought when the pod is created again.
    return [pod for pod in member.node.load.tasks if not (pod.replaced if member.node.ready else pod.terminating)]


def pods_to_evict(policy: Policy, member: Member) -> list[Pod]:
    node = member.node
    return [pod for pod in pods_to_move(policy, member) if not (pod.terminating or (node and has_returned(node, pod)))]


def _node_protection(pool: PoolState, member: Member, node: Node) -> str | None:
    policy = pool.policy
    if cause := protection_of(node, policy.draining, pool.budgets.covering):
        return cause
    by_address = node.instance_id is None and node.draining_since and not node.ready
    if by_address and (member.instance.launched or pool.now) > (node.draining_since or 0) + CLOCK_SLACK_SECONDS:
        return "the drain at its address began before it launched"
    if node.name in pool.finder.contested:
        return "another ready node claims the same instance"
    if (labelled := node.labels.get(policy.node_label_key, policy.pool)) != policy.pool:
        return f"its label {policy.node_label_key} puts it in pool {labelled}"
    return None


def _tolerating(node: Node | None, pods: Sequence[Pod]) -> Blocker | None:
    if keys := [pod.key for pod in pods if tolerates_drain(pod) and not (node and may_end_with(node, pod))]:
        message = f"pod {min(keys)} tolerates the drain's taint, so it could be scheduled back onto the node"
        return Blocker(ReasonCode.TOLERATES_DRAIN, message)
    return None
