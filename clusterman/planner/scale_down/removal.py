"""Choosing what goes: drains under way, then orphans, stale instances and surplus, out of one budget."""

from collections import Counter
from collections.abc import Mapping

from msgspec import structs

from clusterman.core.plan import Lowering, Reason, Removal, Verdict
from clusterman.core.reasons import ReasonCode
from clusterman.core.resources import Resources
from clusterman.core.wording import count, duration
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.candidates import Candidates
from clusterman.planner.scale_down.orphans import Orphans
from clusterman.planner.scale_down.safety import Safety
from clusterman.planner.sizing import Goal
from clusterman.planner.surplus import Surplus
from clusterman.planner.targets import Targets, split_evenly


class Removals:
    def __init__(self, survey: PoolState, targets: Targets, goal: Goal, doubt: Reason | None) -> None:
        self._survey, self._targets, self._doubt = survey, targets, doubt
        self._safety, self._surplus = Safety(survey), Surplus(survey, targets, goal)
        self._going: dict[str, tuple[Member, Removal]] = {}
        self._decrements: Counter[str] = Counter()
        self._spared: set[str] = set()
        self.withdrawals: list[Verdict] = []
        self.needed_again: set[str] = set()
        self.kept: list[Verdict] = []
        self.reasons: list[Reason] = []
        self.given_up_on: set[str] = set()  # groups whose failed launches are ended and not replaced

    @property
    def chosen(self) -> tuple[Removal, ...]:
        return tuple(removal for _, removal in self._going.values())

    @property
    def weight_left(self) -> int:
        return self._safety.weight_left

    def spend(self, weight: int) -> None:
        self._safety.weight_left -= weight

    def review_drains(self) -> None:
        """Carry on with each drain that is still safe and needed, and call off the rest."""
        survey, targets, goal = self._survey, self._targets, self._surplus.goal
        draining = [(m, m.node) for m in survey.in_state(State.DRAINING) if m.node]
        # Those nearest their end come first, so that the others are called off.
        draining.sort(key=lambda entry: (len(entry[1].load.tasks), entry[1].draining_since))
        for member, node in reversed(draining):
            if survey.memory.just_ended(member.instance.id, survey.now) or not targets.regained_by(member):
                continue
            awaited = member.instance.id in survey.demand.reserved
            short = any(node.size[name] > 0 for name in targets.supply.short_of(goal.need))
            if awaited or (node.ready and (short or targets.total < goal.at_least) and self._has_room_for(member)):
                self._withdraw(member, Reason(ReasonCode.NEEDED_AGAIN, "demand has returned"))
                self.needed_again.add(member.instance.id)

        for member, node in draining:
            if member.instance.id in self.needed_again:
                continue
            waited = survey.now - (node.draining_since or 0)
            overdue = waited >= survey.policy.draining.timeout_seconds
            refusal = self._safety.forbids(member)
            if refusal and refusal.code == ReasonCode.ENDING:
                self._keep(member, refusal)
            elif self._doubt and not refusal and not overdue:
                self._keep(member, Reason(ReasonCode.DOUBT, f"its drain waits: {self._doubt.message}"))
            elif (
                refusal := refusal
                or self._doubt
                or self._take(member, Reason(ReasonCode.DRAINING, f"draining for {duration(waited)}"))
            ):
                self._withdraw(member, refusal)

    def release(self) -> None:
        """End the interrupted nodes that are empty. If the cloud took them first, it would replace them again."""
        for member in self._survey.in_state(State.INTERRUPTED):
            if member.vacated and not self._refusal(member):
                self._take(member, Reason(ReasonCode.STALE, "the cloud has given notice for it, and it is empty"))

    def reap(self, orphans: Orphans) -> None:
        self._surplus.recount()
        for member, reason in orphans.spared:
            self._keep(member, reason)
        for member, reason in orphans.due:
            supply, weight = self._survey.groups[member.group], member.instance.weight
            # One bad boot in a working group is just replaced; a second, or several, is a pattern.
            hopeless = member.late and supply.failing_to_join is not None
            if hopeless and reason.code == ReasonCode.ORPHAN:
                hopeless = len(supply.late) > 1 or supply.backoff is not None or not supply.serving
            shrink = self._surplus.includes(member) or (
                hopeless and self._surplus.weight - weight >= self._survey.policy.min_capacity
            )
            if refusal := self._refusal(member) or self._take(member, reason, replace=not shrink):
                self._keep(member, refusal)
            elif hopeless:
                self.given_up_on.add(member.group)

    def cancel_launches(self, awaited: Mapping[str, int]) -> None:
        """Give up capacity that was asked for and has not launched: it costs nothing to remove."""
        survey, targets, goal = self._survey, self._targets, self._surplus.goal
        supplies = survey.groups.values()
        if not any(supply.unfilled for supply in supplies) or any(supply.stuck for supply in supplies):
            return
        rooms = {}
        for group, supply in survey.groups.items():
            desired = targets.desired(group)
            spare = desired - max(
                supply.group.fulfilled + awaited.get(group, 0), supply.group.min_size + self._decrements[group]
            )
            if spare > 0 and not supply.group.cannot_shrink and not self._doubt:
                rooms[group] = min(spare, targets.of[group])
        for priority in sorted({survey.groups[group].group.priority for group in rooms}):
            tier = {group: room for group, room in rooms.items() if survey.groups[group].group.priority == priority}
            largest_first = {group: -targets.of[group] for group in tier}
            low, high = 0, min(sum(tier.values()), self._safety.weight_left, max(targets.total - goal.at_least, 0))
            while low < high:
                middle = (low + high + 1) // 2
                cut = split_evenly(largest_first, tier, middle)
                left = {group: target - cut.get(group, 0) for group, target in targets.of.items()}
                enough = sum(left.values()) >= survey.policy.ceiling or self._surplus.covers(
                    targets.supply, survey.supply_at(left)
                )
                low, high = (middle, high) if enough else (low, middle - 1)
            for group, weight in split_evenly(largest_first, tier, low).items():
                targets.of[group] -= weight
            self._safety.weight_left -= low

    def make_way(self, running_need: Resources) -> None:
        """Pods that wait for room under max_capacity must not keep, by their demand, nodes that cannot hold them."""
        self._surplus.goal = structs.replace(
            self._surplus.goal, need=running_need, at_least=self._survey.policy.min_capacity
        )
        self._spared = set(self._survey.demand.shares or ())

    def prune(self, *, surplus: bool) -> None:
        """Remove stale instances and, if `surplus`, whatever else the goal leaves over."""
        survey = self._survey
        self._surplus.recount()
        shrinking = surplus and (
            self._surplus.weight > self._surplus.goal.at_least or any(self._surplus.excess.values())
        )
        stale = any(supply.stale for supply in survey.groups.values())
        if not stale and not (shrinking and self._surplus.may_exist()):
            return
        settled = {verdict.instance_id for verdict in self.kept + self.withdrawals} | self._going.keys()
        reviewed = {verdict.instance_id for verdict in self.kept}
        members = [
            member
            for member in survey.members()
            if ((shrinking and member.group not in self._spared) or member.stale)
            and (member.instance.id not in settled or (member.late and member.instance.id in reviewed))
        ]
        candidates = Candidates(survey, self._targets, members, (member for member, _ in self._going.values()))
        for member in candidates:
            if self._consider(member):
                candidates.removed(member)
            if not member.stale and not stale and not self._surplus.may_exist():
                return
        unbalanced = set()
        for member in candidates.held_for_balance():
            if self._surplus.includes(member) and self._surplus.can_spare_now(member):
                self._keep(
                    member, Reason(ReasonCode.ZONE_BALANCE, f"removing it would leave {member.instance.zone} short")
                )
                self._surplus.discount(member)
                unbalanced.add(member.group)
        for group in sorted(unbalanced):
            cure = "suspend AZRebalance on it to let any zone shrink"
            self.reasons.append(Reason(ReasonCode.AZ_REBALANCE, f"{group} shrinks only from its fullest zones; {cure}"))

    def _consider(self, member: Member) -> bool:
        node, weight = member.node, member.instance.weight
        if not member.stale and not self._surplus.includes(member) and weight > self._surplus.excess[member.group]:
            return False
        if member.interrupted:
            reason = Reason(ReasonCode.STALE, "the cloud has given notice for it")
        elif mark := self._survey.memory.recycling.marks.get(member.instance.id):
            reason = Reason(ReasonCode.STALE, f"it is recycled: {mark.why}")
        elif member.stale:
            reason = Reason(ReasonCode.STALE, "it is marked stale")
        elif node is None:
            reason = Reason(ReasonCode.SURPLUS, "it has not joined, and is not needed")
        else:
            tasks = len(node.load.tasks)
            reason = Reason(
                ReasonCode.SURPLUS,
                f"it is surplus, and runs {count(tasks, 'task')}" if tasks else "it is surplus, and idle",
            )

        refusal = self._refusal(member)
        if node is None and not member.never_joined:
            refusal = refusal or Reason(ReasonCode.ORPHAN_GRACE, "it has no node, and we did not see it launch")
        if not refusal and not self._surplus.can_spare_now(member):
            refusal = Reason(ReasonCode.STILL_NEEDED, self._why_needed(member))
        refusal = refusal or self._take(member, reason)
        if refusal is None:
            if member.late:  # the orphan review had it wait
                self.kept = [verdict for verdict in self.kept if verdict.instance_id != member.instance.id]
            return True
        if not member.late:
            self._keep(member, refusal)
        if refusal.code in (ReasonCode.WEIGHT_BUDGET, ReasonCode.DOUBT) or (
            refusal.code == ReasonCode.STILL_NEEDED and not member.stale
        ):
            # It stands for the surplus that must wait; nodes beyond those are not surplus and need no excuse.
            self._surplus.discount(member, serving=refusal.code != ReasonCode.STILL_NEEDED)
        return False

    def _why_needed(self, member: Member) -> str:
        if member.stale and not self._surplus.goal.has_request:
            return "it is stale, but with no request nothing tells whether it has been replaced"
        return (
            "it is needed until its replacement has joined"
            if member.stale
            else "it is needed until other instances have joined"
        )

    def _refusal(self, member: Member) -> Reason | None:
        return self._safety.forbids(member) or (self._doubt and Reason(ReasonCode.DOUBT, self._doubt.message))

    def _take(self, member: Member, reason: Reason, *, replace: bool = False) -> Reason | None:
        """Remove the member, or say what prevents it."""
        instance, node, group = member.instance, member.node, self._survey.groups[member.group].group
        lowering = Lowering.REPLACE if replace and not member.stale else Lowering.DECREMENT
        over = self._surplus.overshoot(member) if lowering is Lowering.DECREMENT else 0
        desired = group.fulfilled if over else min(self._targets.desired(group.id), group.desired)
        if instance.weight <= self._surplus.excess[group.id]:
            lowering = Lowering.EXCESS
        elif desired - self._decrements[group.id] - instance.weight < group.min_size:
            if not (member.stale or reason.code in (ReasonCode.ORPHAN, ReasonCode.BOOT_TIMEOUT)):
                return Reason(ReasonCode.GROUP_MIN_SIZE, f"{group.id} is at its MinSize of {group.min_size}")
            lowering = Lowering.REPLACE
        if refusal := self._safety.clear(member):
            return refusal

        if over and lowering is Lowering.DECREMENT:
            self._surplus.absorb_overshoot(group.id)
        if member.state is not State.DRAINING and lowering is not Lowering.REPLACE:
            self._surplus.discount(member)
            if lowering is Lowering.DECREMENT and not member.stale:
                self._targets.drain_begun(member)
        elif lowering is Lowering.EXCESS:
            self._surplus.excess[group.id] -= instance.weight
        elif member.state is State.SERVING:
            self._surplus.discount(member)
        if lowering is Lowering.DECREMENT:
            self._decrements[group.id] += instance.weight
        tasks = tuple(sorted(pod.uid for pod in node.load.tasks)) if node else ()
        since = node.draining_since if node else None
        removal = Removal(
            instance.id,
            node.name if node else None,
            group.id,
            instance.weight,
            lowering,
            reason,
            tasks,
            since,
            member.stale,
            member.outgoing,
        )
        self._going[instance.id] = member, removal
        return None

    def _has_room_for(self, member: Member) -> bool:
        return self._targets.total + self._targets.regained_by(member) <= self._survey.policy.ceiling

    def _withdraw(self, member: Member, reason: Reason) -> None:
        self._targets.drain_withdrawn(member)
        self.withdrawals.append(Verdict(member.instance.id, member.name, member.group, reason))

    def _keep(self, member: Member, reason: Reason) -> None:
        self.kept.append(Verdict(member.instance.id, member.node.name if member.node else None, member.group, reason))
