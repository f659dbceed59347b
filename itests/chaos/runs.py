"""One run: the real autoscaler and the real consumer of notices on a simulated world, watched by checks."""

import contextlib
import math
import random
from collections import Counter
from dataclasses import dataclass

from clusterman.actions.context import ActionContext
from clusterman.actions.runners import InlineRunner
from clusterman.core.offerings import Launch
from clusterman.interruptions.consumer import Consumer
from clusterman.interruptions.instance_index import ServedPool
from clusterman.simulator.faults import Crash
from clusterman.simulator.world import World
from itests.chaos.notices import FaultyQueue
from itests.chaos.reporting import Reporting

_GROWTH_CYCLE_SECONDS = 5  # the daemon's shortest lasting interval between growth-only cycles
_LONGEST_SLEEP_SECONDS = 20
_MOST_STEPS = 5000  # in one period; more means that the product is in a busy loop
_WATCHED = {
    "cloud": ("groups", "group", "set_desired", "shield", "terminate", "mark_stale", "launch"),
    "cluster": ("cluster", "node", "has_node", "taint", "lease_drain", "untaint", "condemn", "evict", "kill", "label"),
    "store": ("save_memory",),
}


@dataclass
class Call:
    """A call of the product to a port. Times are the seconds that have really elapsed in the run."""

    name: str
    arguments: tuple
    keywords: dict
    began: float
    result: object = None
    error: BaseException | None = None


class Check:
    """Judges the product by what happens in the world. A check overrides the hooks that it needs."""

    def __init__(self, run):
        self.run, self.world, self.policy = run, run.world, run.policy

    def before_call(self, call): ...

    def after_call(self, call): ...

    def before_outside_change(self, what): ...

    def after_outside_change(self, what): ...

    def on_bind(self, pod): ...

    def on_termination(self, group, instance, by, node):
        """Called while the node, if there is one, still has its pods."""

    def before_cycle(self, growth_only): ...

    def after_cycle(self, record):
        """Not called for a cycle in which the process was killed."""

    def after_period(self): ...

    def on_restart(self): ...

    def satisfied(self):
        """Whether the calm at the end of the run has lasted long enough for this check."""
        return True

    def finish(self): ...


class _Runner(InlineRunner):
    @property
    def has_results(self):
        return bool(self._results)


class Run(Reporting):
    def __init__(self, seed, build, checks, trace=None, features=()):
        self.features = features
        self.rng, self.world, self._trace = random.Random(seed), World(seed=seed, tick_seconds=30), trace
        self.policy = build(self.world, self.rng)
        self.queue = FaultyQueue(self.world)
        self.violations, self.counts = [], Counter()
        self.period_seconds = 60
        self.call = None  # the call that is in progress
        self.spot_warned = set()  # instances
        self.repairs = []  # of the disturbances that are still active
        self.storm = 0  # raised when the disturbances end, which cancels those that have not begun
        self.checks = [check(self) for check in checks]
        self._hooks = {}
        self._known_causes, self._cycle_at = set(), -math.inf
        self._watch()
        self._start()
        if trace:
            for part in (self.policy, *self.world.cloud.by_id.values(), *self.world.cluster.workloads.values()):
                trace(part)

    @contextlib.contextmanager
    def outside_change(self, what, detail=""):
        """Marks a change that the product did not make, so that the checks can tell who caused what."""
        self.note(f"* {what} {detail}")
        self.counts[what] += 1
        self._tell("before_outside_change", what)
        yield
        self._tell("after_outside_change", what)

    def period(self):
        """Runs one periodic cycle, and then drains, notices and growth-only cycles until the next is due."""
        due = self.world.monotonic() + self.period_seconds
        try:
            self._cycle(growth_only=False)
            self._work_until(due)
        except Crash:
            self.counts["restarts"] += 1
            self.note("the process is killed")
            self.world.sleep(self.rng.uniform(0, 30))
            self._tell("on_restart")
            self._start()
        self._tell("after_period")

    def finish(self):
        self._tell("finish")
        self.counts.update(launches=self.world.cloud.launches, evictions=self.world.cluster.evictions)

    def _start(self):
        world = self.world
        world.cloud.last_known.clear()
        self._autoscaler, self._runner = world.autoscaler(self.policy), _Runner(world)
        context = ActionContext(world.cloud, world.cluster, world)
        served = ServedPool(world.pool, context, world.store, self.policy.draining)
        self._consumer = Consumer([served], world, self._runner)

    def _work_until(self, due):
        world = self.world
        for _ in range(_MOST_STEPS):
            if self.queue.seconds_until_visible() <= 0:
                self._consumer.poll(self.queue)
            rested = world.monotonic() - self._cycle_at >= _GROWTH_CYCLE_SECONDS
            if rested and (self._autoscaler.manager.take_shortfall() or self._causes() - self._known_causes):
                self._cycle(growth_only=True)
            delay = min(self._consumer.advance(), self._autoscaler.manager.advance())
            left = due - world.monotonic()
            if left <= 0:
                return
            if delay > 0 and not self._runner.has_results:
                world.sleep(min(delay, left, max(self.queue.seconds_until_visible(), 1), _LONGEST_SLEEP_SECONDS))
        self.fail("the actions are in a busy loop")

    def _causes(self):
        """What makes the daemon start a growth-only cycle: pending pods, interrupted nodes, and nodes to label."""
        cluster = self.world.cluster
        interrupted = (node for node in cluster.nodes.values() if node.taints and node.interrupted)
        labels_node_of = self._autoscaler.manager.labels_node_of
        joined = (node.name for node in cluster.nodes.values() if labels_node_of(node.instance_id))
        return {*cluster.pending, *joined, *((node.name, bool(node.load.tasks)) for node in interrupted)}

    def _cycle(self, *, growth_only):
        self._known_causes, self._cycle_at = self._causes(), self.world.monotonic()
        self._tell("before_cycle", growth_only)
        record = self._autoscaler.run(growth_only=growth_only)
        self.counts["growth-only cycles" if growth_only else "periodic cycles"] += 1
        if self._trace:
            self._trace_cycle(record)
        self._tell("after_cycle", record)

    def _tell(self, hook, *arguments):
        if hook not in self._hooks:
            overriding = (check for check in self.checks if getattr(type(check), hook) is not getattr(Check, hook))
            self._hooks[hook] = [getattr(check, hook) for check in overriding]
        for listener in self._hooks[hook]:
            listener(*arguments)

    def _watch(self):
        world, shut_down = self.world, self.world.cloud.on_end
        for port, names in _WATCHED.items():
            for name in names:
                setattr(getattr(world, port), name, self._watched(name, getattr(getattr(world, port), name)))

        def on_end(instance, by):
            node = world.cluster.nodes.get(world.node_name(instance.id))
            self.note(f"  {instance.id} ({world.node_name(instance.id)}, {instance.zone}) is terminated by {by}")
            self.counts["terminations"] += by == "autoscaler"
            self._tell("on_termination", world.cloud.by_id[world.lives[instance.id].group], instance, by, node)
            shut_down(instance, by)

        world.cloud.on_end, world.cluster.on_bind = on_end, lambda pod: self._tell("on_bind", pod)

    def _watched(self, name, method):
        def watched(*arguments, **keywords):
            if name == "launch" and not isinstance(arguments[0], Launch):
                return method(*arguments, **keywords)  # by an Auto Scaling group
            call = self.call = Call(name, arguments, keywords, self.world.monotonic())
            self._tell("before_call", call)
            try:
                call.result = method(*arguments, **keywords)
            except BaseException as error:
                call.error = error
                raise
            finally:
                if self._trace:
                    self._trace_call(call)
                self._tell("after_call", call)
                self.call = None
            return call.result

        return watched

    def _trace_call(self, call):
        took = self.world.monotonic() - call.began
        if call.error or took or call.name not in ("groups", "group", "cluster", "node", "save_memory"):
            arguments = [_briefly(argument) for argument in call.arguments]
            shown = "" if call.name == "save_memory" else f"{arguments} {call.keywords or ''}"
            problem = repr(call.error) if call.error else "refused" if call.result is False else ""
            self.note(f"  {call.name} {shown} {problem} {f'took {took:.0f} s' if took else ''}")

    def _trace_cycle(self, record):
        groups = (
            f"{group.id}={group.desired}[{''.join(sorted(instance.zone for instance in group.alive))}]"
            for group in self.world.cloud.by_id.values()
        )
        self.note(f"{'growth' if record.growth_only else 'CYCLE'} {' '.join(groups)} {record.headline}")
        reasons = [
            *record.reasons,
            *(part.reason for part in (*record.removals, *record.withdrawals, *record.pending, *record.kept)),
        ]
        for message in dict.fromkeys(part.message for part in (*reasons, *record.outcomes)):
            self.note(f"      {message}")


def _briefly(argument):
    if isinstance(argument, Launch):
        return f"{argument.token[:8]}: {argument.count} of {' '.join(choice.key for choice in argument.choices)}"
    return getattr(argument, "name", argument)
