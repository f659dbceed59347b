"""What a decision means for one node or one pod."""

from collections.abc import Iterator

from msgspec import Struct

from clusterman.core.plan import REPLACEMENT_NOTES, PendingPods, Plan, Reason
from clusterman.core.pods import Pod
from clusterman.core.policy import DrainMode
from clusterman.core.protection import pod_protection
from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import Stage
from clusterman.core.resources import Resources, spell
from clusterman.core.snapshot import Reading
from clusterman.core.wording import count, duration, figure, per_hour
from clusterman.planner.consolidation.step import consolidates
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import PackingState
from clusterman.planner.ledger import Ledger
from clusterman.planner.ledger.placements import Placements
from clusterman.planner.pool.group_choice import GroupChooser
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.reports.prospects import node_prospects
from clusterman.planner.scale_down.recycling.report import due_now
from clusterman.planner.scale_down.safety import pods_to_move, reserve, unremovable
from clusterman.planner.sizing import Goal

_LIMITS = (
    ReasonCode.PAUSED,
    ReasonCode.MAX_CAPACITY,
    ReasonCode.STEP_LIMIT,
    ReasonCode.NO_GROUP_CAN_GROW,
    ReasonCode.STUCK_POOL,
)
_STATES = {State.ORPHAN: "an orphan"}
_REPLACED = {
    Stage.LAUNCHING: ("being_replaced", "will be drained when the nodes that replace it are ready"),
    Stage.DRAINING: ("being_replaced", "is being replaced"),
    Stage.DONE: ("replaced", "has been replaced"),
    Stage.ABANDONED: ("stays", "stays: its replacement is cancelled"),
}


class GroupFit(Struct, frozen=True):
    group: str
    can_hold: bool
    growing: bool
    message: str


class Explanation(Struct, frozen=True, kw_only=True):
    subject: str
    timestamp: float
    fate: str
    summary: str
    reasons: tuple[Reason, ...] = ()
    # For a node: what would happen if it were removed, and where each task would fit.
    if_removed: tuple[Reason, ...] = ()
    moves: dict[str, str] = {}
    groups: tuple[GroupFit, ...] = ()  # for a pod


def spellings(node: str | None, instance_id: str) -> set[str]:
    """What an operator may call a node. `status` leaves the domain off EC2's names."""
    if node is None:
        return {instance_id}
    return {instance_id, node, node.partition(".")[0] if node.endswith(".internal") else node}


def node_in_plan(plan: Plan, name: str) -> Explanation | None:
    """None if the plan does not mention it. `name` is a node's or an instance's."""
    lists = (
        (plan.removals, "removed", "is chosen for removal"),
        (plan.withdrawals, "drain_called_off", "stays: its drain is cancelled"),
        (plan.kept, "kept", "could go, but is kept"),
    )
    for entries, fate, summary in lists:
        for entry in entries:
            if name in spellings(entry.node, entry.instance_id):
                summary = f"({entry.instance_id} of {entry.group}) {summary}"
                return Explanation(
                    subject=f"node/{name}",
                    timestamp=plan.timestamp,
                    fate=fate,
                    summary=summary,
                    reasons=(
                        entry.reason,
                        *_replacement_reasons(plan, entry.instance_id),
                        *_due_reasons(plan, name, fate),
                    ),
                )

    def answer(fate: str, summary: str, *reasons: Reason) -> Explanation:
        return Explanation(
            subject=f"node/{name}", timestamp=plan.timestamp, fate=fate, summary=summary, reasons=reasons
        )

    for old in plan.replacement.old if plan.replacement else ():
        if plan.replacement and name in spellings(old.node, old.instance_id):
            fate, summary = _REPLACED[
                Stage.ABANDONED if old.instance_id in plan.replacement.staying else plan.replacement.stage
            ]
            return answer(fate, f"({old.instance_id}) {summary}", *_replacement_reasons(plan, old.instance_id))
    for due in plan.disruption.nodes:
        if name in spellings(due.node, due.instance_id):
            fate, summary = ("being_replaced", "is being replaced") if due.replacing else ("stays", "stays for now")
            return answer(fate, f"({due.instance_id}) {summary}", *_due_reasons(plan, name, fate))
    for node in plan.expensive:
        if name in spellings(node.node, node.instance_id):
            summary = f"({node.instance_id}) {node.cost(plan.estimated_prices)}, but stays"
            return answer("expensive", summary, Reason(node.code, node.message))
    return None


def _due_reasons(plan: Plan, name: str, fate: str) -> list[Reason]:
    """A removal's own reason says the same."""
    nodes = () if fate == "removed" else plan.disruption.nodes
    return [Reason(due.code, due.message) for due in nodes if name in spellings(due.node, due.instance_id)]


def _replacement_reasons(plan: Plan, instance_id: str) -> list[Reason]:
    involved = plan.replacement and any(old.instance_id == instance_id for old in plan.replacement.old)
    return [reason for reason in plan.reasons if involved and reason.code in REPLACEMENT_NOTES]


def pod_in_plan(plan: Plan, key: str) -> Explanation | None:
    """None if the plan does not name it, which it does for only the first few pods with each reason."""
    report = next((report for report in plan.pending if key in report.pods), None)
    return _pending(plan, key, report, ()) if report else None


def explain_node(pool: PoolState, plan: Plan, name: str, reading: Reading | None = None) -> Explanation | None:
    """None if there is no such node or instance. With the plan's `reading`, it looks for a cheaper replacement."""
    subject = f"node/{name}"
    member = next((m for m in pool.members() if name in spellings(m.name, m.instance.id)), None)
    if member is None:
        if all(name not in spellings(node.name, node.instance_id or "") for node in pool.snapshot.cluster.nodes):
            return None
        summary = f"does not belong to this pool: no running instance of {' or '.join(pool.groups)} matches it"
        return Explanation(subject=subject, timestamp=plan.timestamp, fate="not_in_pool", summary=summary)

    mention = node_in_plan(plan, member.instance.id)
    if member.state is State.INTERRUPTED and not (mention and mention.fate == "removed"):
        summary = f"({member.instance.id} of {member.group}) is being interrupted: the cloud has sent a notice for it"
        mention = Explanation(subject=subject, timestamp=plan.timestamp, fate="interrupted", summary=summary)
    if mention and mention.fate == "expensive" and reading:
        mention = None  # that was found by an earlier search
    if mention and mention.fate == "stays" and plan.replacement is None:
        mention = None
    reasons = mention.reasons if mention else tuple(_not_surplus(pool, plan, member))
    if not mention:
        # The plan names only the first few.
        due = (each for each in due_now(pool) if each.instance_id == member.instance.id)
        reasons = (*(Reason(each.code, each.message) for each in due), *reasons)
    if reading and not mention:
        reasons = tuple(dict.fromkeys((*reasons, *node_prospects(pool, reading, plan, member))))
    consequences, moves = _if_removed(pool, plan, member)
    price = member.instance.price
    costs = "" if price is None else f", costs {per_hour(price, pool.groups[member.group].cloud.estimated_prices)}"
    return Explanation(
        subject=subject,
        timestamp=plan.timestamp,
        fate=mention.fate if mention else "stays",
        summary=mention.summary
        if mention
        else f"({member.instance.id} of {member.group}) is {_STATES.get(member.state, member.state)}{costs}, and stays",
        reasons=reasons,
        if_removed=tuple(reason for reason in consequences if reason not in reasons),
        moves=moves,
    )


def _not_surplus(pool: PoolState, plan: Plan, member: Member) -> Iterator[Reason]:
    if blocker := unremovable(pool, member):
        yield blocker.reason
    if plan.paused:
        yield from (reason for reason in plan.reasons if reason.code == ReasonCode.PAUSED)
    elif member.state is State.BOOTING:
        yield Reason(ReasonCode.BOOTING, f"it launched {duration(member.age(pool.now))} ago, and has not joined yet")
    elif consolidates(pool) and member.state is State.SERVING and member.node and member.node.load.tasks:
        yield Reason(ReasonCode.NOT_CHOSEN, "it runs tasks, so it goes only if a replacement saves enough")
    elif plan.removals:
        yield Reason(ReasonCode.NOT_CHOSEN, f"the pool shrinks to {plan.applied_target}, and other nodes go first")
    elif any(change.target > change.current_target for change in plan.groups):
        yield Reason(ReasonCode.NOT_SURPLUS, f"the pool is growing to {plan.applied_target}")
    elif plan.kept:
        yield Reason(
            ReasonCode.NOT_CHOSEN,
            "other nodes were chosen as the surplus, but have to be kept; `clusterman why` lists them",
        )
    else:
        yield Reason(ReasonCode.NOT_SURPLUS, f"the pool's target is {plan.applied_target}, so it has no surplus")
    sizing = (
        ReasonCode.SETPOINT,
        ReasonCode.FROM_ZERO,
        ReasonCode.OFFSET,
        ReasonCode.SCALE_DOWN_DELAY,
        ReasonCode.WITHIN_MARGIN,
        ReasonCode.MIN_CAPACITY,
        ReasonCode.NO_REQUEST,
    )
    yield from (reason for reason in plan.reasons if reason.code in sizing)


def _if_removed(pool: PoolState, plan: Plan, member: Member) -> tuple[list[Reason], dict[str, str]]:
    node, policy = member.node, pool.policy
    blockers = unremovable(pool, member), reserve(Ledger(pool, Goal(wanted=pool.target)), member)
    reasons = [blocker.reason for blocker in blockers if blocker]
    if node is None:
        return reasons or [Reason(ReasonCode.NO_NODE, "it has no node, so no pod would be lost")], {}
    resource = plan.most_constrained_resource
    going = {removal.node for removal in plan.removals} - {node.name}
    others = [other for other in pool.members() if other.name in going]
    lost = Resources.total(m.node.size for m in (member, *others) if m.node and m.state is State.SERVING)
    if resource and (left := pool.total[resource] - lost[resource]) > 0:
        asked = getattr(plan.request, resource)
        message = f"{figure(asked)} of {figure(left)} {resource} would be requested: {asked / left:.0%}"
        along = f"with the {count(len(others), 'chosen node')} gone too, " if others else ""
        reasons.append(Reason(ReasonCode.USAGE, f"{along}{message}, against a setpoint of {policy.setpoint:.0%}"))
    tasks = count(len(node.load.tasks), "task")
    if not node.load.tasks:
        return [*reasons, Reason(ReasonCode.IDLE, "it runs no task, so nothing would be evicted")], {}
    if policy.draining.mode is DrainMode.WAIT:
        return [*reasons, Reason(ReasonCode.TASKS_FINISH, f"it would be tainted until its {tasks} had finished")], {}
    placements = Placements(pool)
    for other in others:
        if other.node:
            placements.reschedule(other.node, pods_to_move(policy, other))
    if problem := placements.reschedule(node, pods_to_move(policy, member)):
        return [
            *(reason for reason in reasons if reason.code != ReasonCode.NO_ROOM),
            Reason(ReasonCode.NO_ROOM, problem),
        ], {}
    return [*reasons, Reason(ReasonCode.TASKS_FIT, f"its {tasks} would fit on other nodes")], placements.destinations(
        node
    )


def explain_pod(pool: PoolState, plan: Plan, key: str) -> Explanation | None:
    """None if no such pod is running, unschedulable or rejected."""
    cluster, policy = pool.snapshot.cluster, pool.policy

    def answer(fate: str, summary: str, *reasons: Reason, groups: tuple[GroupFit, ...] = ()) -> Explanation:
        return Explanation(
            subject=f"pod/{key}", timestamp=plan.timestamp, fate=fate, summary=summary, reasons=reasons, groups=groups
        )

    for node in cluster.nodes:
        for pod in node.pods:
            if pod.key == key:
                cause = pod_protection(pod, policy.draining, pool.budgets.covering)
                holds = [Reason(ReasonCode.PROTECTED, f"it keeps its node: it {cause}")] if cause else []
                return answer("bound", f"is bound to {node.name}, so it waits for no node", *holds)
    pod_or_none = next((pod for pod in cluster.pending if pod.key == key), None)
    if pod_or_none is None:
        for rejection in (*cluster.rejections, *pool.rejections):
            if rejection.pod == key:
                return answer("pod_rejected", rejection.story)
        return None

    pod = pod_or_none
    asks = ", ".join(spell(name, amount) for name, amount in pod.needs.requests if name != "pods") or "nothing"
    requests = Reason(
        ReasonCode.REQUESTS, f"it requests {asks}, and was created {duration(pool.now - pod.created)} ago"
    )
    if pod.nominated_node:
        return answer("nominated", f"is nominated for {pod.nominated_node}, where room is being made", requests)
    for report, pods in pool.pending_reports:
        if any(other.uid == pod.uid for other in pods):
            return _pending(plan, key, report, _fits(pool, plan, pod, report), requests)
    owner = pod.labels.get(policy.pool_label_key)
    if owner not in (None, policy.pool):
        cause = f"its label {policy.pool_label_key} names pool {owner}"
    elif owner is None and not policy.claim_unlabelled_pods:
        cause = f"it has no label {policy.pool_label_key}, and claim_unlabelled_pods is false"
    elif pod.role == "daemon":
        cause = "a DaemonSet's pod waits for room on its own node"
    else:
        cause = "it names no pool, and accepts none of this pool's nodes"
    return answer(
        "not_in_pool", f"does not belong to this pool: {cause}", requests, groups=_fits(pool, plan, pod, None)
    )


def _pending(plan: Plan, key: str, report: PendingPods, groups: tuple[GroupFit, ...], *more: Reason) -> Explanation:
    code, summary = report.reason.code, report.reason.message
    if code == ReasonCode.POD_UNFIT and groups and not report.pools and not any(group.can_hold for group in groups):
        summary = "no group's new node could hold it"
    elif code in (ReasonCode.POD_NEEDS_NODE, ReasonCode.POD_AWAITS_NODE, ReasonCode.POD_HAS_ROOM):
        summary += f" in {report.groups[0]}"
    limits = (
        reason
        for reason in plan.reasons
        if reason.code in _LIMITS and code in (ReasonCode.POD_NEEDS_NODE, ReasonCode.POD_BLOCKED)
    )
    return Explanation(
        subject=f"pod/{key}",
        timestamp=plan.timestamp,
        fate=code,
        summary=f"is pending: {summary}",
        reasons=(*more, *limits),
        groups=groups,
    )


def _fits(pool: PoolState, plan: Plan, pod: Pod, report: PendingPods | None) -> tuple[GroupFit, ...]:
    packing_state = PackingState(pool.snapshot.cluster)
    obstacles = GroupChooser(pool.groups, pool.offers, packing_state, list[Bin](), pool.now).obstacles(
        packing_state.rules(pod)
    )
    fits = []
    for change in plan.groups:
        code = report.reason.code if report and change.id in report.groups else None
        group_state, obstacle = pool.groups[change.id], obstacles[change.id]
        grows = code == ReasonCode.POD_NEEDS_NODE and change.desired > change.current_desired
        coming = code == ReasonCode.POD_AWAITS_NODE or (code == ReasonCode.POD_NEEDS_NODE and group_state.unfilled > 0)
        if grows:
            message = f"{plan.growth_of(change)} for it"
        elif coming:
            message = "has a node on its way for it" + (
                f", but {group_state.launch_problem}" if group_state.launch_problem else ""
            )
        else:
            message = obstacle.message if obstacle else "a new node could hold it"
        fits.append(GroupFit(change.id, obstacle is None or obstacle.could_hold, grows or coming, message))
    return tuple(fits)
