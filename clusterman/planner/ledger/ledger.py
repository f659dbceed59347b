"""The ledger, and the operations that change several of its parts together."""

import copy
from collections.abc import Mapping, Sequence

from clusterman.core.offerings import Offering
from clusterman.core.plan import Lowering, Reason, Removal, Verdict
from clusterman.core.replacements import MovedPod
from clusterman.planner.blockers import Blocker
from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.ledger.budgets import Budgets
from clusterman.planner.ledger.placements import Placements
from clusterman.planner.ledger.surplus import Surplus
from clusterman.planner.ledger.targets import Targets
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.sizing import Goal


class Ledger:
    """To try an option, `fork` the ledger and change the fork. Then `commit` the fork, or drop it."""

    def __init__(self, pool: PoolState, goal: Goal, doubt: Reason | None = None) -> None:
        """With a `doubt`, no step removes anything."""
        self.pool, self.doubt = pool, doubt
        self.targets = Targets(pool)
        self.budgets = Budgets(pool)
        self.surplus = Surplus(pool, self.targets, goal)
        self.placements = Placements(pool)
        self.removals: list[tuple[Member, Removal]] = []
        self.withdrawals: list[Verdict] = []
        self.kept: list[tuple[Member, Blocker]] = []
        self.reasons: list[Reason] = []
        self.launches: list[tuple[str, tuple[Offering, ...]]] = []  # in direct groups: the choices for each node
        self.single_evictions: tuple[MovedPod, ...] = ()

    @property
    def goal(self) -> Goal:
        return self.surplus.goal

    def fork(self) -> "Ledger":
        fork = copy.copy(self)
        fork.targets, fork.budgets, fork.placements = self.targets.copy(), self.budgets.copy(), self.placements.copy()
        fork.surplus = self.surplus.copy(fork.targets)
        fork.removals, fork.withdrawals = self.removals.copy(), self.withdrawals.copy()
        fork.kept, fork.reasons = self.kept.copy(), self.reasons.copy()
        fork.launches = self.launches.copy()
        return fork

    def commit(self, fork: "Ledger") -> None:
        """Take over the fork's parts. Do not use the fork, or a part read before this call, afterwards."""
        fork.placements.reuse_layout_of(self.placements)
        vars(self).update(vars(fork))

    def note(self, reason: Reason) -> None:
        self.reasons.append(reason)

    def keep(self, member: Member, blocker: Blocker) -> None:
        self.kept.append((member, blocker))

    def launch(self, offer: Offer, choices: Sequence[Offering]) -> None:
        """Add one node. `choices` is empty unless its group is direct."""
        self.targets.add_node(offer)
        if choices:
            self.launches.append((offer.group, tuple(choices)))

    def cancel_drain(self, member: Member, reason: Reason) -> None:
        self.targets.cancel_drain(member)
        self.withdrawals.append(Verdict(member.instance.id, member.name, member.group, reason))

    def cancel_launches(self, group: str, weight: int) -> None:
        self.targets.lower(group, weight)
        self.budgets.spend_weight(weight)

    def remove(
        self, member: Member, reason: Reason, lowering: Lowering, turns: Mapping[str, int] | None = None
    ) -> None:
        """Record a removal that has passed its safety checks."""
        instance, node, surplus = member.instance, member.node, self.surplus
        if lowering is Lowering.DECREMENT:
            if surplus.overshoot(member):
                surplus.absorb_overshoot(member.group)
            self.budgets.count_decrement(member)
        if member.state is not State.DRAINING and lowering is not Lowering.REPLACE:
            surplus.discount(member)
            if lowering is Lowering.DECREMENT and not member.stale:
                self.targets.begin_drain(member)
        elif lowering is Lowering.EXCESS:
            surplus.use_excess(member)
        elif member.state is State.SERVING:
            surplus.discount(member)
        if member.late:  # the orphan step may have listed it as waiting
            self.kept = [entry for entry in self.kept if entry[0] is not member]
        pods = tuple(sorted(pod.uid for pod in node.load.tasks + node.load.filler)) if node else ()
        removal = Removal(
            instance_id=instance.id,
            node=node.name if node else None,
            group=member.group,
            weight=instance.weight,
            lowering=lowering,
            reason=reason,
            pods=pods,
            draining_since=node.draining_since if node else None,
            stale=member.stale,
            always_drained=member.always_drained or turns is not None,
            turns=tuple(turns.get(pod, 0) for pod in pods) if turns else (),
            outage=self.pool.health.given_up(member),
            filler_below=self.pool.policy.pod_priority_cutoff,
        )
        self.removals.append((member, removal))
