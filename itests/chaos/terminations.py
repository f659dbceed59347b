"""Who is responsible when an instance is terminated while it runs tasks."""

import math
from collections import Counter

from clusterman.simulator.direct import DirectGroup
from itests.chaos.runs import Check

# No client can rule out a change between its last read and its write. That is a race only if the read is this recent.
RACE_SECONDS = 10
_GROUP_WRITES = ("set_desired", "shield", "terminate")


def terminations_owed(group):
    """Returns how many instances AWS would terminate, by scale-in or AZRebalance, if none had scale-in protection."""
    if isinstance(group, DirectGroup):
        return 0
    counts = Counter(dict.fromkeys(group.zones, 0))
    counts.update(instance.zone for instance in group.alive)
    wanted, owed = math.ceil(max(group.desired, min(group.fulfilled, group.desired + group.extra)) / group.weight), 0
    while counts.total() < wanted:
        counts[min(counts, key=counts.get)] += 1
    while counts.total() > wanted or (group.rebalances and max(counts.values()) - min(counts.values()) > 1):
        if counts.total() == wanted:
            counts[min(counts, key=counts.get)] += 1
        counts[max(counts, key=counts.get)] -= 1
        owed += 1
    return owed


class _Account:
    """One group's terminations by AWS. Only those that an outside change made necessary are not ours."""

    def __init__(self, group):
        self._group, self._owed, self._owed_by_others = group, terminations_owed(group), 0
        self.unsettled = []  # what to report for each of AWS's latest terminations; None if the instance was idle
        self.read_at = -math.inf
        self.changed_since_read = False

    def settle(self, *, ours):
        """Charges every change since the last call to us or to others. Returns the terminations that we caused."""
        owed = terminations_owed(self._group)
        if not ours:
            self._owed_by_others += max(owed + len(self.unsettled) - self._owed, 0)
        caused = self.unsettled[self._owed_by_others :]
        self._owed_by_others = min(max(self._owed_by_others - len(self.unsettled), 0), owed)
        self._owed, self.unsettled = owed, []
        return [message for message in caused if message]


class NoBusyInstanceTerminated(Check):
    """Not by us, and not by AWS because of us. A forced drain is allowed once its timeout has really elapsed."""

    def __init__(self, run):
        super().__init__(run)
        self._accounts = {name: _Account(group) for name, group in self.world.cloud.by_id.items()}
        self._bound_at, self._tainted_at = {}, {}
        self._last_read = {}  # by instance: when we last read its node, and the pods that we saw
        self._read_as_down = set()

    def on_bind(self, pod):
        self._bound_at[pod.uid] = self.world.monotonic()

    def before_call(self, call):
        if call.name in ("taint", "lease_drain"):
            node = self.world.cluster.nodes.get(call.arguments[0])
            if node and node.draining_since is None:
                self._tainted_at[node.name] = call.began

    def after_call(self, call):
        if call.name in _GROUP_WRITES:
            self._settle(call.arguments[0])
        elif call.error:
            return
        elif call.name in ("group", "groups"):
            for group in call.result if call.name == "groups" else [call.result]:
                account = self._accounts[group.id]
                account.read_at = call.began
                account.changed_since_read = _size(group) != _size(self.world.cloud.by_id[group.id].describe())
        elif call.name == "node" and call.result:
            self._last_read[call.result.instance_id] = call.began, {pod.uid for pod in call.result.pods}
            (self._read_as_down.discard if call.result.ready else self._read_as_down.add)(call.result.instance_id)
        elif call.name == "has_node" and not call.result:
            self._last_read[call.arguments[0].id] = call.began, set()

    def before_outside_change(self, what):
        self._before = {name: group.describe() for name, group in self.world.cloud.by_id.items()}
        for name, account in self._accounts.items():
            if account.unsettled or self.run.call:
                self._settle(name)

    def after_outside_change(self, what):
        for name, group in self.world.cloud.by_id.items():
            if group.describe() is not self._before[name]:
                self._accounts[name].settle(ours=False)
                self._accounts[name].changed_since_read |= _size(group.describe()) != _size(self._before[name])

    def on_termination(self, group, instance, by, node):
        tasks = node.load.tasks if node else ()
        if by in ("scale-in", "rebalance"):
            message = f"because of us, AWS's {by} terminated {node.name} while it ran {tasks[0].key}" if tasks else None
            self._accounts[group.id].unsettled.append(message)
            self.run.counts["busy instances that AWS terminated"] += bool(tasks)
            self.world.after(0, lambda: self._settle(group.id))
        elif by == "autoscaler" and tasks:
            self._judge(instance, node)

    def _settle(self, name):
        account, call = self._accounts[name], self.run.call
        writing = call and call.name in _GROUP_WRITES and call.arguments[0] == name
        raced = writing and account.changed_since_read and call.began - account.read_at <= RACE_SECONDS
        for message in account.settle(ours=not raced):
            self.run.fail(message)

    def _judge(self, instance, node):
        read_at, seen = self._last_read.get(instance.id, (-math.inf, set()))
        recent = self.run.call.began - read_at <= RACE_SECONDS
        # NoNodeGivenUpEarly judges when we may stop waiting for the deleted pods of a node that is down.
        was_down = not node.ready or (recent and instance.id in self._read_as_down)
        known = [
            pod
            for pod in node.load.tasks
            if not (was_down and pod.terminating)
            if not recent or pod.uid in seen or self._bound_at.get(pod.uid, -math.inf) < read_at
        ]
        draining = self.policy.draining
        if not known:
            what = "deleted pods on failed nodes ended" if was_down else "pods lost in a race with the terminate call"
            self.run.counts[what] += len(node.load.tasks)
        elif not draining.force_terminate or node.name not in self._tainted_at:
            self.run.fail(f"we terminated {node.name} while it ran {known[0].key}")
        elif (waited := self.world.monotonic() - self._tainted_at[node.name]) < draining.timeout_seconds - 1:
            self.run.fail(f"we forced the drain of {node.name} after only {waited:.0f} s, while it ran {known[0].key}")
        elif protected := [pod for pod in known if pod.protection and not pod.terminating]:
            self.run.fail(f"we forced the drain of {node.name} while it ran the protected pod {protected[0].key}")
        else:
            self.run.counts["forced drains"] += 1


def _size(group):
    return group.desired, {instance.id for instance in group.alive}
