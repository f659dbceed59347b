"""What must happen in the end, or within a time."""

import itertools
import math
from collections import Counter, defaultdict, deque

from clusterman.core.launches import UPCOMING_SECONDS
from clusterman.core.nodes import Cluster, Node
from clusterman.core.reasons import ReasonCode
from clusterman.core.resources import CPU, PODS
from clusterman.core.selectors import HOSTNAME, ZONE_LABELS
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import PackingState
from clusterman.simulator.cloud import Read
from clusterman.simulator.direct import DirectGroup
from clusterman.simulator.instance_types import TypedGroup
from itests.chaos.runs import Check

_MOST_FRUITLESS_EVICTIONS = 2
_QUIET_SECONDS = 1200  # longer than the scale-down delay and the back-off of a drain


def next_node_holds(world, group, pod):
    """Whether the scheduler would put the pod on the node that this group launches next."""
    for zone, labels, allocatable in _next_nodes(group):
        labels = {HOSTNAME: "next", ZONE_LABELS[0]: zone, **labels, **group.labels}
        node = Node("next", labels=labels, allocatable=allocatable, pods=tuple(world.cluster.daemons))
        state = PackingState(Cluster((*world.cluster.nodes.values(), node)))
        if state.rules(pod).refusal(Bin.of_node(node)) is None:
            return True
    return False


def _next_nodes(group):
    """The zone, labels and allocatable of each node that the group could launch next."""
    if isinstance(group, DirectGroup):
        choices = itertools.product(group.zones, group.types, group.markets)
        labels = group.market_labels
        return [(zone, kind.labels | labels.get(market, {}), kind.allocatable) for zone, kind, market in choices]
    counts = Counter(instance.zone for instance in group.alive)
    labels = group.kind.labels if isinstance(group, TypedGroup) else {}
    return [(min(group.zones, key=counts.__getitem__), labels, group.allocatable)]


def _most_per_node(world, group, pod):
    needs = pod.needs
    if needs.node_selector and not next_node_holds(world, group, pod):
        return 0
    if needs.ports or needs.anti_affinity:
        return 1
    if needs.affinity or needs.spread:
        return math.inf  # one launch can change where all the others fit
    return max(min(room[CPU] // dict(needs.requests)[CPU], room[PODS]) for _, _, room in _next_nodes(group))


class PendingPodsGetLaunches(Check):
    """While a group can launch, a pod that it could hold gets a launch within two periodic cycles."""

    def __init__(self, run):
        super().__init__(run)
        self._missed = Counter()  # by pod: the cycles in a row that did nothing for it
        self._tried = defaultdict(set)  # by pod: the failing groups that were asked while it waited
        self._unfilled_since, self._bad_image_at, self._failed_at = {}, {}, {}
        self._short_at = {}  # by direct group: its latest launch that fell short or got no reply
        self._waiting, self._asked, self._hindered = set(), set(), False

    def before_cycle(self, growth_only):
        if not growth_only:
            self._waiting = set(self.world.cluster.pending)
            self._able = {group.id for group in self.world.cloud.by_id.values() if self._can_launch(group)}

    def before_call(self, call):
        if call.name == "set_desired" and call.arguments[1] > self.world.cloud.by_id[call.arguments[0]].desired:
            self._asked.add(call.arguments[0])
            self._unfilled_since.pop(call.arguments[0], None)
        elif call.name == "launch":
            self._asked.add(call.arguments[0].group)

    def after_call(self, call):
        # Growth cannot do without these calls. Nothing else that fails is an excuse.
        self._hindered |= call.error is not None and call.name in ("groups", "group", "cluster", "label")
        if call.name == "launch" and (call.error or call.result.unavailable):
            self._short_at[call.arguments[0].group] = self.world.monotonic()

    def on_restart(self):
        self._hindered = True

    def after_period(self):
        world, now = self.world, self.world.monotonic()
        for group in world.cloud.by_id.values():
            if group.fulfilled >= group.desired:
                self._unfilled_since.pop(group.id, None)
            else:
                self._unfilled_since.setdefault(group.id, now)
            if group.id not in self._able and (group.id in self._asked or group.fulfilled < group.desired):
                self._failed_at[group.id] = now
            if group.never_join or any(world.lives[instance.id].ready == math.inf for instance in group.alive):
                self._bad_image_at[group.id] = now
        by_owner = defaultdict(list)
        for pod in world.cluster.pending.values():
            if pod.uid in self._waiting:
                by_owner[pod.owner].append(pod)
        for pods in by_owner.values():
            self._judge(pods)
        self._asked, self._hindered = set(), False

    def _judge(self, pods):
        world, pod = self.world, pods[0]
        room = {name: _most_per_node(world, group, pod) for name, group in world.cloud.by_id.items()}
        able = [group for group in world.cloud.by_id.values() if group.id in self._able and self._can_launch(group)]
        # A failing group is a fair choice once, because nothing shows that it fails until it is asked.
        asked = {name for name in self._asked if room[name]} - (self._tried[pod.uid] - self._able)
        self._tried[pod.uid] |= asked
        coming = sum(room[name] * n for name, group in world.cloud.by_id.items() if (n := self._nodes_coming(group)))
        at_step_limit = self._asked and self.policy.max_weight_to_add
        if asked or coming >= len(pods) or at_step_limit:
            self._missed.pop(pod.uid, None)
        elif not self._hindered and (holders := [g.id for g in able if next_node_holds(world, g, pod)]):
            # Only asking shows that a group has recovered. Until its back-off ends, an open request elsewhere will do.
            requested = any(room[g.id] and g.fulfilled < g.desired for g in world.cloud.by_id.values())
            if requested and all(self._backed_off(self._failed_at, name) for name in holders):
                return
            self._missed[pod.uid] += 1
            if self._missed[pod.uid] == 2:
                self.run.fail(f"{pod.key} got no launch in two cycles, although {holders[0]} could hold it")

    def _can_launch(self, group):
        if group.launch_error or group.launches_hang or self.world.faults.is_denied("set_desired", group.id):
            return False
        if self.world.monotonic() - self._short_at.get(group.id, -math.inf) <= UPCOMING_SECONDS:
            return False
        # A group whose instances did not join is not asked again until its back-off ends.
        return not group.never_join and not self._backed_off(self._bad_image_at, group.id)

    def _backed_off(self, failed_at, name):
        longest = 6 * self.policy.launch_backoff_seconds + self.run.period_seconds
        return self.world.monotonic() - failed_at.get(name, -math.inf) <= longest

    def _nodes_coming(self, group):
        """Launches that will be nodes, or that nobody could yet know to have failed."""
        world, patience = self.world, self.policy.boot_deadline + self.run.period_seconds
        lives = (world.lives[instance.id] for instance in group.alive)
        now = world.true_time()
        booting = sum(life.ready > now and now - life.launched < patience for life in lives)
        if isinstance(group, DirectGroup):
            # One that ends before any read has listed it looks like one that is not listed yet.
            recent = (life for life in world.lives.values() if now - life.launched < UPCOMING_SECONDS + 60)
            booting += sum(life.group == group.id and life.ended < life.ready for life in recent)
        known_to_fail = group.last_failure and group.launch_error and group.failing_read is not Read.ACTIVITIES
        known_to_fail = known_to_fail and world.now() <= now  # otherwise the failure looks old
        if known_to_fail or world.monotonic() - self._unfilled_since.get(group.id, math.inf) > patience:
            return booting
        return booting + math.ceil(max(group.desired - group.fulfilled, 0) / group.weight)


class NoEvictionLoop(Check):
    """A replica is not evicted again and again from nodes that then stay.

    A drain does not count if demand or the nodes changed while it ran, or if one of its calls failed by chance.
    """

    _LEAVES_DRAINS_ALONE = ("denied writes", "clock steps", "store outages", "partly failing reads")

    def __init__(self, run):
        super().__init__(run)
        self._history = {}  # by pod: the drains that evicted it and the pods that it replaces
        self._replaced = defaultdict(deque)  # by controller: the histories that its next pods inherit
        self._drains = {}  # by node
        self._evicting = None

    def before_call(self, call):
        if call.name == "evict":
            self._evicting = self.world.cluster.node_of(call.arguments[0].uid), self.world.cluster.evictions

    def after_call(self, call):
        if call.error and "AccessDenied" not in str(call.error):
            self._excuse_open_drains()
        if call.name == "evict" and self._evicting[0] and self.world.cluster.evictions > self._evicting[1]:
            pod, node = call.arguments[0], self._evicting[0]
            drain = self._drains.setdefault(node.name, _Drain(node.name))
            self._replaced[pod.owner].append([*self._history.pop(pod.uid, ()), drain])
            drain.histories.append((pod.owner, self._replaced[pod.owner][-1]))
        elif call.name == "untaint":
            self._close_cancelled_drains()

    def on_bind(self, pod):
        if self._replaced.get(pod.owner):
            self._history[pod.uid] = self._replaced[pod.owner].popleft()

    def after_outside_change(self, what):
        if what not in self._LEAVES_DRAINS_ALONE:
            self._excuse_open_drains()
            self._close_cancelled_drains()

    def on_termination(self, group, instance, by, node):
        if node and (drain := self._drains.pop(node.name, None)):
            for _, history in drain.histories:
                history.clear()

    def _excuse_open_drains(self):
        for drain in self._drains.values():
            drain.excused = True

    def _close_cancelled_drains(self):
        for name, drain in list(self._drains.items()):
            node = self.world.cluster.nodes.get(name)  # it can go during a slow eviction
            if node and node.draining_since is None and not node.interrupted:
                del self._drains[name]
                drain.fruitless = not drain.excused
                for owner, history in drain.histories:
                    if len(nodes := [d.node for d in history if d.fruitless]) > _MOST_FRUITLESS_EVICTIONS:
                        self.run.fail(
                            f"a pod of {owner} was evicted again and again, from {nodes[:3]}, which all stayed"
                        )


class _Drain:
    def __init__(self, node):
        self.node, self.histories = node, []
        self.excused = self.fruitless = False


class PoolConverges(Check):
    """When the faults have ended, the pool comes to rest with nothing left to do."""

    def __init__(self, run):
        super().__init__(run)
        self._quiet, self._last_cause = 0, None
        self._restarted_at, self._braking = -math.inf, False

    def on_restart(self):
        # A process that starts on a wrong clock cannot place any launch in time, even a later one.
        self._restarted_at = self.world.true_time() if self.world.now() == self.world.true_time() else math.inf

    def after_cycle(self, record):
        self._braking = any(reason.code == ReasonCode.ORPHAN_BRAKE for reason in record.reasons)

    def after_outside_change(self, what):
        self._quiet = 0

    def satisfied(self):
        if self._braking:
            self._answer_the_orphan_brake()
        calls = self.world.faults.calls
        unfinished = f"it still calls {calls[0]}" if calls else self._unfinished_work()
        self._quiet = 0 if unfinished else self._quiet + self.run.period_seconds
        self._last_cause = unfinished or self._last_cause
        calls.clear()
        return self._quiet >= _QUIET_SECONDS

    def finish(self):
        if self._quiet < _QUIET_SECONDS:
            self.run.fail(f"the pool did not converge: {self._last_cause}")

    def _answer_the_orphan_brake(self):
        """The alert asks a person to terminate dead instances. That is fair only if a restart hid their launch."""
        for instance_id, life in list(self.world.lives.items()):
            if life.ready == life.ended == math.inf and life.launched < self._restarted_at:
                with self.run.outside_change("orphans terminated by hand after the alert", instance_id):
                    self.world.cloud.interrupt(instance_id, "operator")

    def _unfinished_work(self):
        world = self.world
        groups = world.cloud.by_id.values()
        if self.run.queue.messages:
            return "a message is still on the queue"
        if sum(len(group.alive) for group in groups) != len(world.cluster.nodes):
            return "an instance has no node"
        for node in world.cluster.nodes.values():
            if node.draining_since is not None:
                return f"{node.name} is still tainted"
            if node.stages and not node.interrupted:
                return f"{node.name} is still out of its load balancers"
            if node.interrupted and not node.load.tasks:
                return f"{node.name} is interrupted and empty"
        for pod in {pod.owner: pod for pod in world.cluster.pending.values()}.values():
            if any(next_node_holds(world, group, pod) for group in groups):
                return f"{pod.key} is still pending"
        return None
