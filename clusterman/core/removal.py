"""Choosing what goes: drains under way, then orphans, stale instances and surplus, out of one budget."""

from collections import Counter
from collections.abc import Mapping

from msgspec import structs

from clusterman.core.candidates import Candidates
from clusterman.core.members import Member, State
from clusterman.core.orphans import Orphans
from clusterman.core.plan import Lowering, Reason, Removal, Verdict
from clusterman.core.resources import RESOURCES, TOLERANCE, Resources
from clusterman.core.safety import Safety
from clusterman.core.sizing import Goal
from clusterman.core.supply import node_size
from clusterman.core.survey import Survey
from clusterman.core.targets import Targets, split_evenly
from clusterman.core.wording import count, duration


class Removals:
    def __init__(self, survey: Survey, targets: Targets, goal: Goal, doubt: Reason | None) -> None:
        self._survey, self._targets, self._goal, self._doubt = survey, targets, goal, doubt
        self._safety = Safety(survey)
        self._going: dict[str, tuple[Member, Removal]] = {}
        self._excess = {group: supply.excess for group, supply in survey.groups.items()}
        self._decrements: Counter[str] = Counter()
        self._serving_weight, self._serving = survey.serving_weight, survey.total
        self._weight, self._supply = 0, Resources()
        self.withdrawals: list[Verdict] = []
        self._spared: set[str] = set()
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
        survey, targets, goal = self._survey, self._targets, self._goal
        draining = [(m, m.node) for m in survey.in_state(State.DRAINING) if m.node]
        # Those nearest their end come first, so that the others are called off.
        draining.sort(key=lambda entry: (len(entry[1].load.tasks), entry[1].draining_since))
        for member, node in reversed(draining):
            if survey.memory.just_ended(member.instance.id, survey.now) or not targets.regained_by(member):
                continue
            awaited = member.instance.id in survey.demand.reserved
            short = any(node.size[name] > 0 for name in targets.supply.short_of(goal.need))
            if awaited or (node.ready and (short or targets.total < goal.at_least) and self._has_room_for(member)):
                self._withdraw(member, Reason("needed_again", "demand has returned"))
                self.needed_again.add(member.instance.id)

        for member, node in draining:
            if member.instance.id in self.needed_again:
                continue
            waited = survey.now - (node.draining_since or 0)
            overdue = waited >= survey.policy.draining.timeout_seconds
            refusal = self._safety.forbids(member)
            if refusal and refusal.code == "ending":
                self._keep(member, refusal)
            elif self._doubt and not refusal and not overdue:
                self._keep(member, Reason("doubt", f"its drain waits: {self._doubt.message}"))
            elif (
                refusal := refusal
                or self._doubt
                or self._take(member, Reason("draining", f"draining for {duration(waited)}"))
            ):
                self._withdraw(member, refusal)

    def reap(self, orphans: Orphans) -> None:
        self._count_from_targets()
        for member, reason in orphans.spared:
            self._keep(member, reason)
        for member, reason in orphans.due:
            supply, weight = self._survey.groups[member.group], member.instance.weight
            # One bad boot in a working group is just replaced; a second, or several, is a pattern.
            hopeless = member.late and supply.failing_to_join is not None
            if hopeless and reason.code == "orphan":
                hopeless = len(supply.late) > 1 or supply.backoff is not None or not supply.serving
            shrink = self._is_surplus(member) or (
                hopeless and self._weight - weight >= self._survey.policy.min_capacity
            )
            if refusal := self._refusal(member) or self._take(member, reason, replace=not shrink):
                self._keep(member, refusal)
            elif hopeless:
                self.given_up_on.add(member.group)

    def cancel_launches(self, awaited: Mapping[str, int]) -> None:
        """Give up capacity that was asked for and has not launched: it costs nothing to remove."""
        survey, targets, goal = self._survey, self._targets, self._goal
        if not any(supply.unfilled for supply in survey.groups.values()) or any(
            s.stuck for s in survey.groups.values()
        ):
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
                enough = sum(left.values()) >= survey.policy.ceiling or self._covers(
                    targets.supply, survey.supply_at(left)
                )
                low, high = (middle, high) if enough else (low, middle - 1)
            for group, weight in split_evenly(largest_first, tier, low).items():
                targets.of[group] -= weight
            self._safety.weight_left -= low

    def make_way(self, running_need: Resources) -> None:
        """Pods that wait for room under max_capacity must not keep, by their demand, nodes that cannot hold them."""
        self._goal = structs.replace(self._goal, need=running_need, at_least=self._survey.policy.min_capacity)
        self._spared = set(self._survey.demand.shares or ())

    def prune(self, *, surplus: bool) -> None:
        """Remove stale instances and, if `surplus`, whatever else the goal leaves over."""
        survey = self._survey
        self._count_from_targets()
        shrinking = surplus and (self._weight > self._goal.at_least or any(self._excess.values()))
        stale = any(supply.stale for supply in survey.groups.values())
        if not stale and not (shrinking and self._has_slack()):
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
            if not member.stale and not stale and not self._has_slack():
                return
        unbalanced = set()
        for member in candidates.held_for_balance():
            if self._is_surplus(member) and self._is_dispensable(member):
                self._keep(member, Reason("zone_balance", f"removing it would leave {member.instance.zone} short"))
                self._discount(member)
                unbalanced.add(member.group)
        for group in sorted(unbalanced):
            cure = "suspend AZRebalance on it to let any zone shrink"
            self.reasons.append(Reason("az_rebalance", f"{group} shrinks only from its fullest zones; {cure}"))

    def _consider(self, member: Member) -> bool:
        node, weight = member.node, member.instance.weight
        if not member.stale and not self._is_surplus(member) and weight > self._excess[member.group]:
            return False
        if member.stale:
            reason = Reason("stale", "it is marked stale")
        elif node is None:
            reason = Reason("surplus", "it has not joined, and is not needed")
        else:
            tasks = len(node.load.tasks)
            reason = Reason(
                "surplus", f"it is surplus, and runs {count(tasks, 'task')}" if tasks else "it is surplus, and idle"
            )

        refusal = self._refusal(member)
        if node is None and not member.never_joined:
            refusal = refusal or Reason("orphan_grace", "it has no node, and we did not see it launch")
        if not refusal and not self._is_dispensable(member):
            refusal = Reason("still_needed", self._why_needed(member))
        refusal = refusal or self._take(member, reason)
        if refusal is None:
            self.kept = (
                [verdict for verdict in self.kept if verdict.instance_id != member.instance.id]
                if member.late
                else self.kept
            )
            return True
        if not member.late:
            self._keep(member, refusal)
        if refusal.code in ("weight_budget", "doubt") or (refusal.code == "still_needed" and not member.stale):
            # It stands for the surplus that must wait; nodes beyond those are not surplus and need no excuse.
            self._discount(member, serving=refusal.code != "still_needed")
        return False

    def _why_needed(self, member: Member) -> str:
        if member.stale and not self._goal.has_request:
            return "it is stale, but with no request nothing tells whether it has been replaced"
        return (
            "it is needed until its replacement has joined"
            if member.stale
            else "it is needed until other instances have joined"
        )

    def _refusal(self, member: Member) -> Reason | None:
        return self._safety.forbids(member) or (self._doubt and Reason("doubt", self._doubt.message))

    def _take(self, member: Member, reason: Reason, *, replace: bool = False) -> Reason | None:
        """Remove the member, or say what prevents it."""
        instance, node, group = member.instance, member.node, self._survey.groups[member.group].group
        lowering = Lowering.REPLACE if replace and not member.stale else Lowering.DECREMENT
        over = self._overshoot(member) if lowering is Lowering.DECREMENT else 0
        desired = group.fulfilled if over else min(self._targets.desired(group.id), group.desired)
        if instance.weight <= self._excess[group.id]:
            lowering = Lowering.EXCESS
        elif desired - self._decrements[group.id] - instance.weight < group.min_size:
            if not (member.stale or reason.code in ("orphan", "boot_timeout")):
                return Reason("group_min_size", f"{group.id} is at its MinSize of {group.min_size}")
            lowering = Lowering.REPLACE
        if refusal := self._safety.clear(member):
            return refusal

        if over and lowering is Lowering.DECREMENT:
            self._targets.of[group.id] += over
            self._weight, self._supply = self._weight + over, self._supply + self._survey.sizes[group.id] * over
            self._excess[group.id] = 0
        if member.state is not State.DRAINING and lowering is not Lowering.REPLACE:
            self._discount(member)
            if lowering is Lowering.DECREMENT and not member.stale:
                self._targets.drain_begun(member)
        elif lowering is Lowering.EXCESS:
            self._excess[group.id] -= instance.weight
        elif member.state is State.SERVING:
            self._discount(member)
        if lowering is Lowering.DECREMENT:
            self._decrements[group.id] += instance.weight
        tasks = tuple(sorted(pod.uid for pod in node.load.tasks)) if node else ()
        since = node.draining_since if node else None
        removal = Removal(
            instance.id, node.name if node else None, group.id, instance.weight, lowering, reason, tasks, since
        )
        self._going[instance.id] = member, removal
        return None

    def _count_from_targets(self) -> None:
        """What a failing group owes is no capacity to spare."""
        groups = self._survey.groups
        coming = {
            g: min(t, groups[g].target - groups[g].stuck) if groups[g].stuck else t for g, t in self._targets.of.items()
        }
        self._weight, self._supply = sum(coming.values()), self._survey.supply_at(coming)

    def _overshoot(self, member: Member) -> int:
        """Weight that the group runs beyond its desired capacity, because its last instance was larger than the gap.

        Desiring it launches nothing, and lets the member go with an ordinary decrement.
        """
        excess, group = self._excess[member.group], self._survey.groups[member.group].group
        applies = excess < member.instance.weight and not member.stale and member.state is not State.DRAINING
        return excess if applies and group.fulfilled <= group.max_size else 0

    def _size(self, member: Member) -> Resources:
        if member.node and member.state is State.SERVING:
            return node_size(member.node, self._survey.policy)
        return self._survey.sizes[member.group] * member.instance.weight

    def _discount(self, member: Member, *, serving: bool = True) -> None:
        weight, size = member.instance.weight, self._size(member)
        if weight <= self._excess[member.group]:
            self._excess[member.group] -= weight
        elif not member.stale:
            self._weight, self._supply = self._weight - weight, self._supply - size
        if serving and member.state is State.SERVING:
            self._serving_weight, self._serving = self._serving_weight - weight, self._serving - size

    def _covers(self, before: Resources, after: Resources) -> bool:
        """Whether a cut leaves enough of every resource that it touches."""
        need = self._goal.need
        return all(
            after[name] >= need[name] * (1 - TOLERANCE) or after[name] >= before[name] or not need[name]
            for name in RESOURCES
        )

    def _can_lose(self, member: Member, weight: int, supply: Resources) -> bool:
        left = weight - member.instance.weight
        return left >= self._goal.at_least and (
            left >= self._survey.policy.ceiling or self._covers(supply, supply - self._size(member))
        )

    def _is_surplus(self, member: Member) -> bool:
        """Whether the target can do without it."""
        over = self._overshoot(member)
        supply = self._supply + self._survey.sizes[member.group] * over if over else self._supply
        return self._targets.of[member.group] + over >= member.instance.weight and self._can_lose(
            member, self._weight + over, supply
        )

    def _is_dispensable(self, member: Member) -> bool:
        """Whether the nodes that take pods today can do without it."""
        if member.state is not State.SERVING:
            return True
        return (self._goal.has_request or not member.stale) and self._can_lose(
            member, self._serving_weight, self._serving
        )

    def _has_slack(self) -> bool:
        """False only if nothing can be surplus, which spares a steady pool the sorting of its nodes."""
        if any(self._excess.values()) or self._weight > self._survey.policy.ceiling:
            return True
        supply = self._supply
        return self._weight > self._goal.at_least and any(
            self._covers(supply, supply - least)
            for group in self._survey.groups.values()
            for least in group.node_sizes(self._survey.sizes[group.id])
        )

    def _has_room_for(self, member: Member) -> bool:
        return self._targets.total + self._targets.regained_by(member) <= self._survey.policy.ceiling

    def _withdraw(self, member: Member, reason: Reason) -> None:
        self._targets.drain_withdrawn(member)
        self.withdrawals.append(Verdict(member.instance.id, member.name, member.group, reason))

    def _keep(self, member: Member, reason: Reason) -> None:
        self.kept.append(Verdict(member.instance.id, member.node.name if member.node else None, member.group, reason))
