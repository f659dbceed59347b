"""One group's state: what it runs, what it has not launched yet, and whether its launches work."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Final

from msgspec import structs

from clusterman.core.groups import Group, Instance, InstanceType
from clusterman.core.lazy import cached_property
from clusterman.core.matching import CLOCK_SLACK_SECONDS
from clusterman.core.memory import Backoff, GroupMemory, Template, back_off
from clusterman.core.nodes import Node
from clusterman.core.policy import Policy
from clusterman.core.resources import CPU, Amounts, Resources
from clusterman.core.wording import count, duration
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.newcomers import newcomers_in, surge_of
from clusterman.planner.pool.predicted_templates import measured_templates, predicted_template
from clusterman.planner.pool.templates import (
    catalogue_templates,
    live_templates,
    remembered_templates,
    smallest_first,
)

# The cloud retries a failing launch every few minutes, so an older failure no longer matters.
_RECENT_FAILURE_SECONDS: Final = 600
_STRIKES_EXPIRE_SECONDS: Final = 7200


def node_size(node: Node, policy: Policy) -> Resources:
    return node.size - Resources.of(node.load.daemons) if policy.exclude_daemonset_pods else node.size


def net_size(size: Resources, daemons: Amounts, policy: Policy, *, follows_pods: bool = False) -> Resources:
    """What a node adds to the pool. If the request follows the pods, the node's DaemonSet pods also add to that."""
    if policy.exclude_daemonset_pods:
        return size - Resources.of(daemons)
    return size - Resources.of(daemons) * (1 / policy.setpoint) if follows_pods else size


class GroupState:
    def __init__(
        self, group: Group, members: list[Member], now: float, policy: Policy, memory: GroupMemory, lost: list[float]
    ) -> None:
        """`lost` is what `lost_launches` returned."""
        self.cloud, self.members, self.id = group, members, group.id
        self._now, self._policy, self._memory = now, policy, memory
        self.remembered = remembered_templates(group, memory, policy)

        self.serving = [member for member in members if member.state is State.SERVING]
        self.not_serving = [member for member in members if member.state is not State.SERVING]
        self.late = [member for member in self.not_serving if member.late and not member.stale]
        self.stale = weight_of(member for member in members if member.replace_cause)
        self.serving_weight = weight_of(self.serving)
        self._serving_sizes = Counter(node_size(member.node, policy) for member in self.serving if member.node)
        # In a fixed order, because a sum of floats depends on it.
        ordered = sorted(self._serving_sizes.items(), key=lambda entry: structs.astuple(entry[0]))
        self.serving_size = Resources.total(size * nodes for size, nodes in ordered)

        self.excess = max(group.fulfilled - group.desired, 0)
        self.unfilled = 0 if group.stale else max(group.desired - group.fulfilled, 0)
        draining = weight_of(
            member for member in self.not_serving if member.state is State.DRAINING and not member.stale
        )
        # Desired capacity falls only when a drain ends, but the target fell when it began.
        self.leaving = max(draining - self.excess, 0)
        self.target = 0 if group.stale else max(group.desired - self.stale - self.leaving, 0)

        self.surge = surge_of(group, memory, now, policy)
        self.newcomers = newcomers_in(group, members, self.surge, memory, now)

        # The weight that went stale, and so left the target, since the last decision.
        self.displaced = self.stale if memory.target is None else min(max(memory.target - self.target, 0), self.stale)

        progressed = group.fulfilled > memory.fulfilled or memory.unfilled_since is None
        self.unfilled_since = (now if progressed else memory.unfilled_since) if self.unfilled else None
        self.launch_problem = self._launch_problem()
        self.stuck = min(self.unfilled, self.target) if self.launch_problem else 0
        self.failing_to_join = self._failing_to_join()
        self.backoff = self._backoff(self._ended_early(lost))
        self.backed_off = self.backoff if self.backoff and now < self.backoff.until else None
        self.last_resort = bool(self.backed_off or self.launch_problem or self.failing_to_join)
        self.avoided_zones: Collection[str] = ()

    def avoid(self, zones: Collection[str]) -> None:
        """The cloud chooses the zone of a group that is not direct, so only the whole group can be avoided."""
        self.avoided_zones = zones
        self.last_resort |= bool(self.cloud.zones) and all(zone in zones for zone in self.cloud.zones)

    def newcomers_keeping(self, cancelled: Collection[str]) -> list[Member]:
        """The newcomers once the drains of these instances are cancelled. Until then, those seem to be the excess."""
        return newcomers_in(self.cloud, self.members, self.surge, self._memory, self._now, cancelled)

    @property
    def cannot_grow(self) -> str | None:
        if self.cloud.stale:
            return "it is stale"
        if self.backed_off and self.backed_off.forbids_growth:
            return f"it is backed off for {duration(self.backed_off.until - self._now)}: {self.backed_off.cause}"
        return self.cloud.cannot_launch

    @property
    def committed(self) -> int:
        """The weight on top of which a pod's node must be added. A failing group is not asked twice for it."""
        return self.cloud.fulfilled - (weight_of(self.late) if self.failing_to_join else 0)

    @cached_property
    def seen_templates(self) -> tuple[Template, ...]:
        live = live_templates(self.cloud, self.members, self.remembered, self._policy)
        return measured_templates(live, self.remembered) if self.cloud.direct else live or self.remembered

    @cached_property
    def templates(self) -> tuple[Template, ...]:
        """What the group would launch now. The types that it has run come first, because they are the most likely."""
        if self.cloud.direct and self.cloud.types and not self.seen_templates:
            # One type of a middling size stands for the group where only a rough size is needed.
            usual = min(self.cloud.types, key=lambda kind: (abs(kind.resources.get(CPU, 0) - 8000), kind.name))
            return (self.template_of(usual.name),)
        if not self.seen_templates:
            return catalogue_templates(self.cloud, self._policy)
        if self.cloud.direct or not any(kind.resources for kind in self.cloud.types):
            return self.seen_templates
        measured = tuple(template for template in self.seen_templates if template.instance_type in self._types)
        others = self._types.keys() - {template.instance_type for template in measured}
        return measured + smallest_first([self.template_of(name) for name in others if self._types[name].resources])

    def template_of(self, instance_type: str) -> Template:
        """As measured if the group has run the type, and otherwise as predicted."""
        if instance_type not in self._by_type:
            kind, model = self._types.get(instance_type) or InstanceType(instance_type), self._model
            self._by_type[instance_type] = predicted_template(self.cloud, kind, model, self._policy)
        return self._by_type[instance_type]

    def counted_in_limits(self, instance_type: str) -> Amounts:
        kind = self._types.get(instance_type)
        return kind.resources if kind else self.template_of(instance_type).allocatable

    @cached_property
    def limits_left(self) -> dict[str, int]:
        left = dict(self.cloud.limits)
        for member in self.members if left else ():
            used = self.counted_in_limits(member.instance.type)
            left = {name: amount - used.get(name, 0) for name, amount in left.items()}
        return left

    @cached_property
    def unavailable(self) -> dict[str, str]:
        """Why each offering that failed to launch is avoided for now, by its key."""
        return {key: each.cause for key, each in self._memory.unavailable.items() if self._now < each.until}

    @property
    def launch_shortfall(self) -> str:
        cause = self.backed_off.cause if self.backed_off else next(iter(self.unavailable.values()), None)
        return cause or "it launched fewer instances than were asked for"

    @cached_property
    def retyped(self) -> bool:
        """Whether it runs a type that it no longer launches. Its size for each weight is then that of its next node."""
        if self.cloud.direct or not any(kind.resources for kind in self.cloud.types):
            return False
        return any(member.instance.type and member.instance.type not in self._types for member in self.serving)

    @cached_property
    def beyond_next_size(self) -> Resources:
        """For a retyped group: how far the instances in its target differ from as many new ones."""
        staying = [member for member in self.members if not member.stale and member.state is not State.DRAINING]
        return Resources.total(map(self.size_of, staying)) - self.expected_size() * weight_of(staying)

    def size_of(self, member: Member) -> Resources:
        """For a direct or a retyped group, whose instances differ in size though they weigh the same."""
        if member.node and member.node.allocatable and member.state is not State.STARTING:
            return node_size(member.node, self._policy)
        template = self.template_of(member.instance.type)
        return net_size(Resources.of(template.allocatable), template.overhead, self._policy)

    @cached_property
    def _types(self) -> dict[str, InstanceType]:
        return {kind.name: kind for kind in self.cloud.types}

    @cached_property
    def _by_type(self) -> dict[str, Template]:
        return {template.instance_type: template for template in self.seen_templates}

    @cached_property
    def _model(self) -> Template | None:
        """The measured node that has the fewest taints, since some types get their own, as GPU types do."""
        return min(self.seen_templates, key=lambda template: len(template.taints), default=None)

    @cached_property
    def alike(self) -> list[tuple[Instance, int, bool]]:
        """For each type and price: one instance, how many there are, and whether they are stale or draining."""
        found: dict[tuple[object, ...], list[Instance]] = {}
        for member in self.members:
            each, outgoing = member.instance, member.stale or member.state is State.DRAINING
            found.setdefault((outgoing, each.type, each.weight, each.price, each.estimated_price), []).append(each)
        return [(same[0], len(same), bool(key[0])) for key, same in found.items()]

    @cached_property
    def zone_counts(self) -> Counter[str]:
        counts = Counter(dict.fromkeys(self.cloud.zones, 0))
        counts.update(member.instance.zone for member in self.members if member.instance.zone in counts)
        return counts

    def node_sizes(self, per_weight: Resources) -> list[Resources]:
        """The different amounts that removing one member could take away."""
        if self.cloud.direct or self.retyped:
            return [*self._serving_sizes, *map(self.size_of, self.not_serving)]
        return [*self._serving_sizes, *{per_weight * member.instance.weight for member in self.not_serving}]

    def measured_size(self) -> Resources | None:
        """Resources per weight, from the group's nodes."""
        if self.cloud.direct:
            # The mean of exactly the instances in the target, so that the target times the mean is their total.
            staying = [m for m in self.members if not m.stale and m.state is not State.DRAINING]
            return Resources.total(map(self.size_of, staying)) * (1 / len(staying)) if staying else None
        if self.retyped:
            return self.expected_size()
        if self.serving and not self.stale:
            return self.serving_size * (1 / self.serving_weight)
        joined = [m for m in self.members if m.node and m.node.allocatable and m.state is not State.STARTING]
        sample = [member for member in self.serving if not member.stale] or self.serving or joined
        total = Resources.total(node_size(member.node, self._policy) for member in sample if member.node)
        return total * (1 / weight_of(sample)) if sample else None

    def expected_size(self) -> Resources:
        """Resources per weight, from the group's smallest template."""
        template = self.templates[0]
        size = Resources.of(template.allocatable)
        if self._policy.exclude_daemonset_pods:
            size -= Resources.of(template.overhead)
        return size * (1 / template.weight)

    def _launch_problem(self) -> str | None:
        if self.unfilled_since is None:
            return None
        if self.cloud.cannot_launch:
            return self.cloud.cannot_launch
        failure = self.cloud.launch_failure
        # Activity times are in whole seconds.
        if failure and failure.time >= max((self._memory.grown_at or 0) - 1, self._now - _RECENT_FAILURE_SECONDS):
            return f"a launch failed: {failure.message}"
        waited = self._now - self.unfilled_since
        if waited > 0 and waited >= self._policy.boot_timeout_seconds:
            return f"nothing has launched for {duration(waited)}"
        return None

    def _failing_to_join(self) -> str | None:
        if not self.late:
            return None
        last_launch = max(member.instance.launched or 0 for member in self.late)
        if self._has_delivered_since(last_launch - min(CLOCK_SLACK_SECONDS, self._policy.boot_deadline / 10)):
            return None
        return f"{count(len(self.late), 'instance')} did not become ready within {duration(self._policy.boot_deadline)}"

    def _ended_early(self, lost: list[float]) -> str | None:
        if not lost or self._has_delivered_since(max(lost) - CLOCK_SLACK_SECONDS):
            return None
        return f"{count(len(lost), 'instance')} ended before joining; see the state transition reason in EC2"

    def _has_delivered_since(self, time: float) -> bool:
        return any((member.instance.launched or 0) >= time for member in self.serving)

    def _backoff(self, ended_early: str | None) -> Backoff | None:
        backoff = self._memory.backoff
        if backoff and (
            self._now > backoff.until + _STRIKES_EXPIRE_SECONDS or self._has_delivered_since(backoff.since)
        ):
            backoff = None
        problem = self.launch_problem or ended_early
        if problem and not self.cloud.cannot_launch and (backoff is None or backoff.until <= self._now):
            return back_off(backoff, self._now, problem, self._policy)
        return backoff


def weight_of(members: Iterable[Member]) -> int:
    return sum(member.instance.weight for member in members)
