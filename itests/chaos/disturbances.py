"""What goes wrong during a run. Each disturbance is a function of the run, with its mean number per hour."""

from clusterman.core.nodes import CORDON_TAINT, DRAIN_TAINT
from clusterman.core.notices import Kind
from clusterman.core.offerings import Market
from clusterman.core.pods import Role
from clusterman.core.resources import CPU, PODS
from clusterman.core.selectors import Taint
from clusterman.simulator.cloud import Read
from clusterman.simulator.cluster import make_pod
from clusterman.simulator.direct import DirectGroup
from clusterman.simulator.faults import STORE, Fault

CLOCK_STEP = "clock steps"
DISTURBANCES = {}
_ONLY_WITH = {}  # the feature that a run must have for a disturbance
_LASTING = []
_YEAR = 365 * 86400


def disturbance(per_hour, *, may_last=False, only_with=None):
    """A disturbance may return a function that repairs it. That is called some minutes later."""

    def register(function):
        DISTURBANCES[function] = per_hour
        _ONLY_WITH[function] = only_with
        if may_last:
            _LASTING.append(function)
        return function

    return register


def start_random_faults(run):
    """Some runs have few failed calls, because a process that is killed often never reaches its longer timeouts."""
    faults, level = run.world.faults, run.rng.choice([0.1, 0.3, 1])
    rates = {Fault.REFUSED: 0.04, Fault.LOST_REPLY: 0.03, Fault.LOST_REQUEST: 0.02, Fault.CRASH: 0.005}
    faults.rates = {fault: rate * level for fault, rate in rates.items()}
    faults.store_rates = {fault: rate * level / 5 for fault, rate in rates.items()}
    faults.slow_rates = {4: 0.01, 40: 0.005}


def disturb(run):
    """Schedules the disturbances of one period, at random moments in it."""
    for function, per_hour in DISTURBANCES.items():
        if _applies(run, function) and run.rng.random() < per_hour * run.period_seconds / 3600:
            _later(run, run.rng.uniform(0, run.period_seconds), lambda function=function: _begin(run, function))


def leave_one_fault(run):
    """In some runs, ends every fault but one and lets demand fall. Returns whether it did."""
    if run.rng.random() >= 0.3:
        return False
    end_all(run)
    lasting = [function for function in _LASTING if _applies(run, function)]
    run.repairs.append(run.rng.choice(lasting)(run) or (lambda: None))
    for workload in run.world.cluster.workloads.values():
        _scale(run, workload, min(workload.replicas, run.rng.choice([2, 4])))
    return True


def end_all(run):
    run.storm += 1
    while run.repairs:
        run.repairs.pop()()
    run.world.faults.clear()


def _applies(run, function):
    return _ONLY_WITH[function] in (None, *run.features)


def _later(run, seconds, event):
    """The event is dropped if `end_all` comes first."""
    storm = run.storm
    run.world.after(seconds, lambda: run.storm == storm and event())


def _begin(run, function):
    if repair := function(run):
        run.repairs.append(repair)
        _later(run, run.rng.choice([70, 130, 400, 1200]), lambda: (run.repairs.remove(repair), repair()))


def _group(run):
    return run.rng.choice(list(run.world.cloud.by_id.values()))


def _instance(run):
    instances = [instance for group in run.world.cloud.by_id.values() for instance in group.alive]
    return run.rng.choice(instances) if instances else None


def _set_for_a_while(run, what, setting, value, group=None):
    group = group or _group(run)
    before = getattr(group, setting)
    if before:
        return None
    with run.outside_change(what, f"{group.id} {value}"):
        setattr(group, setting, value)

    def repair():
        run.note(f"* end of {what} in {group.id}")
        setattr(group, setting, before)

    return repair


def _deny(run, what, call, group=None):
    if run.world.faults.is_denied(call, group):
        return None
    with run.outside_change(what, f"{call} {group or ''}"):
        run.world.faults.deny(call, group)

    def repair():
        run.note(f"* {call} {group or ''} is allowed again")
        run.world.faults.allow(call, group)

    return repair


def _scale(run, workload, replicas):
    with run.outside_change("demand changes", f"{workload.model.name} to {replicas}"):
        workload.replicas = replicas


def _terminate(run, instance_id, what, by):
    group = run.world.cloud.by_id[run.world.lives[instance_id].group]
    if any(instance.id == instance_id for instance in group.alive):
        with run.outside_change(what, instance_id):
            run.world.cloud.interrupt(instance_id, by)
            if by == "operator" and run.rng.random() < 0.5 and not isinstance(group, DirectGroup):
                group.desired = max(group.desired - group.weight, 0)


# Demand and AWS.


@disturbance(14)
def change_demand(run):
    _scale(run, run.rng.choice(list(run.world.cluster.workloads.values())), run.rng.choice([0, 2, 6, 14]))


@disturbance(3)
def interrupt_without_warning(run):
    if instance := _instance(run):
        _terminate(run, instance.id, "interruptions", "interruption")


@disturbance(2, may_last=True)
def fail_launches(run):
    return _set_for_a_while(run, "launch failures", "launch_error", "InsufficientInstanceCapacity")


@disturbance(1)
def hang_launches(run):
    return _set_for_a_while(run, "launch failures", "launches_hang", True)


@disturbance(1)
def break_the_image(run):
    return _set_for_a_while(run, "broken images", "never_join", True)


@disturbance(6, may_last=True, only_with="prices")
def fall_short(run):
    """Some offerings run out, or a quota is reached, or a subnet is full."""
    group, rng = _group(run), run.rng
    if not isinstance(group, DirectGroup):
        return None
    market = rng.choice(group.markets)
    keys = [offering.key for offering in group.describe().offerings if offering.market is market]
    setting, value = rng.choice(
        [
            ("stock", {key: rng.choice([0, 0, 1]) for key in rng.sample(keys, rng.randint(1, len(keys)))}),
            ("vcpu_quota", {market: rng.choice([0, 16])}),
            ("addresses", {rng.choice(group.zones): rng.choice([0, 2])}),
        ]
    )
    return _set_for_a_while(run, "shortfalls", setting, value, group)


@disturbance(3, only_with="prices")
def change_a_spot_price(run):
    group = _group(run)
    if isinstance(group, DirectGroup) and Market.SPOT in group.markets:
        kind, zone = run.rng.choice(group.types), run.rng.choice(group.zones)
        with run.outside_change("spot price changes", f"{kind.name} {zone}"):
            run.world.cloud.set_spot_price(group, kind.name, zone, round(kind.price * run.rng.uniform(0.2, 1), 4))


@disturbance(8, only_with="prices")
def spoil_the_next_launch(run):
    """Launches are few among the calls, so the random faults seldom hit one."""
    run.world.faults.inject("launch", run.rng.choice(list(Fault)))


@disturbance(1, may_last=True, only_with="prices")
def deny_labels(run):
    return _deny(run, "denied writes", "label")


# The product's own dependencies.


@disturbance(2, may_last=True)
def fail_a_read(run):
    return _set_for_a_while(run, "partly failing reads", "failing_read", run.rng.choice(list(Read)))


@disturbance(2, may_last=True)
def fail_the_store(run):
    methods = ("memory", "save_memory", "pause", "add_record", "add_samples")
    return _deny(run, "store outages", run.rng.choice([STORE, f"{STORE}.{run.rng.choice(methods)}"]))


@disturbance(1, may_last=True)
def deny_termination(run):
    return _deny(run, "denied writes", "terminate", _group(run).id)


@disturbance(2, may_last=True)
def deny_another_write(run):
    call = run.rng.choice(["set_desired", "shield", "mark_stale", "taint", "untaint", "evict"])
    return _deny(run, "denied writes", call, _group(run).id if call in ("set_desired", "shield") else None)


@disturbance(1.5)
def step_the_clock(run):
    """The host's clock goes wrong, and is corrected later."""

    def step(seconds):
        with run.outside_change(CLOCK_STEP, seconds):
            run.world.step_clock(seconds)

    seconds = run.rng.choice([-3600, -90, 90, 3600, 3600, _YEAR])
    step(seconds)
    return lambda: step(-seconds)


# Notices on the queue.


def _notify(run, what, kind, instance, **fields):
    with run.outside_change(what, instance.id):
        for _ in range(run.rng.choice([1, 1, 2])):  # SQS may deliver a message twice
            run.queue.put(kind, instance.id, **fields)


@disturbance(2)
def warn_of_interruption(run):
    if instance := _instance(run):
        run.spot_warned.add(instance.id)
        _notify(run, "spot warnings", Kind.SPOT, instance, deadline=run.world.true_time() + 120)
        run.world.after(120, lambda: _terminate(run, instance.id, "interruptions", "interruption"))


@disturbance(1)
def recommend_rebalance(run):
    if instance := _instance(run):
        _notify(run, "rebalance recommendations", Kind.REBALANCE, instance)


@disturbance(1.5)
def request_drain(run):
    if instance := _instance(run):
        _notify(run, "drain requests", Kind.DRAIN, instance)


# An operator, or another controller.


@disturbance(1.5)
def mark_stale(run):
    if instance := _instance(run):
        with run.outside_change("instances marked stale", instance.id):
            run.world.cloud.change(instance.id, stale=True)


@disturbance(1.5)
def change_desired_capacity(run):
    group = _group(run)
    if isinstance(group, DirectGroup):
        return
    desired = max(group.desired + group.weight * run.rng.choice([-2, -1, 1, 3]), 0)
    with run.outside_change("desired capacities changed by hand", f"{group.id} to {desired}"):
        group.desired = desired


@disturbance(1)
def terminate_by_hand(run):
    if instance := _instance(run):
        _terminate(run, instance.id, "instances terminated by hand", "operator")


def _on_a_draining_node(run, event):
    """Drains are short, so this waits for one of their calls. The event comes just before it, or while it is slow."""
    faults, storm = run.world.faults, run.storm
    call = run.rng.choice(["node", "group", "evict"])

    def happen():
        nodes = [node for node in run.world.cluster.nodes.values() if node.draining_since is not None]
        if run.storm == storm and nodes:
            event(run.rng.choice(nodes))
        elif run.storm == storm:
            faults.before(call, happen)

    def happen_during_the_call():
        if run.storm == storm:
            faults.slow(call, 40)
            run.world.after(run.rng.uniform(0, 40), happen)

    faults.before(call, run.rng.choice([happen, happen_during_the_call]))


def _without(node, key):
    return tuple(taint for taint in node.taints if taint.key != key)


@disturbance(2)
def untaint(run):
    def event(node):
        with run.outside_change("nodes untainted by hand", node.name):
            run.world.cluster.change(node.name, taints=_without(node, DRAIN_TAINT))
        if run.rng.random() < 0.5:
            _start_a_job(run, node)

    _on_a_draining_node(run, event)


@disturbance(2)
def bind_a_pod_directly(run):
    _on_a_draining_node(run, lambda node: _start_a_job(run, node))


def _start_a_job(run, node):
    """A pod with `nodeName` set, which no taint keeps away."""
    cluster = run.world.cluster
    if node.load.requested[CPU] + 100 > node.allocatable[CPU] or len(node.pods) >= node.allocatable[PODS]:
        return
    what = "pods bound to a draining node"
    pod = make_pod(f"job-{run.counts[what]}", 0.1, role=Role.BATCH, protection=run.rng.choice([None, "has no owner"]))
    with run.outside_change(what, f"{pod.name} {node.name}"):
        cluster.bind(pod, node.name)
    run.world.after(run.rng.choice([100, 700]), lambda: cluster.node_of(pod.uid) and cluster.delete(pod.uid))


@disturbance(1.5)
def cordon(run):
    cluster = run.world.cluster
    nodes = [node for node in cluster.nodes.values() if not node.cordoned]
    if not nodes:
        return None
    node = run.rng.choice([node for node in nodes if node.draining_since is not None] or nodes)
    with run.outside_change("nodes cordoned", node.name):
        cluster.change(node.name, taints=(*node.taints, Taint(CORDON_TAINT)))

    def repair():
        if node.name in cluster.nodes:
            with run.outside_change("nodes uncordoned", node.name):
                cluster.change(node.name, taints=_without(cluster.nodes[node.name], CORDON_TAINT))

    return repair
