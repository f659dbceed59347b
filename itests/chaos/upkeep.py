"""Pools with repair, drift and windows: their settings, nodes that fail, and AWS's own replacements."""

from msgspec import structs

from clusterman.core.disruption import Disruption, DisruptionPolicy, NodeLimit, Window
from clusterman.core.nodes import CORDON_TAINT
from clusterman.core.policy import BadCondition, DriftPolicy, RepairPolicy
from clusterman.core.selectors import ZONE_LABELS, Taint
from clusterman.simulator.direct import DirectGroup
from itests.chaos.disturbances import disturbance
from tests.support import node_faults

UPGRADE, REBALANCE = "upgrades by EKS", "launches by Capacity Rebalancing"
CLOSED_MINUTES = (20, 50)  # of the day; a run begins at midnight
_STEP_SECONDS = 240


def with_settings(policy, rng):
    causes = tuple(rng.sample(list(Disruption), rng.choice([0, 0, 2, 5])))
    windows = (Window(causes=causes, end=CLOSED_MINUTES[0]), Window(causes=causes, start=CLOSED_MINUTES[1]))
    return structs.replace(
        policy,
        repair=RepairPolicy(
            enabled=rng.random() < 0.6,
            after_seconds=rng.choice([120, 600]),
            conditions=(BadCondition("KernelReady", "False", 120),),
            dead_after_seconds=900,
        ),
        drift=DriftPolicy(enabled=rng.random() < 0.6),
        disruption=DisruptionPolicy(
            max_nodes=rng.choice([None, NodeLimit(1), NodeLimit(3)]), windows=windows if causes else ()
        ),
    )


def _healthy(run):
    return [node for node in run.world.cluster.nodes.values() if node.ready and not node.conditions]


def _recovery(run, names):
    def recover():
        with run.outside_change("nodes recovered", " ".join(names)):
            for name in names:
                node_faults.recover(run.world, name)

    return recover


@disturbance(3, only_with="upkeep")
def fail_a_node(run):
    """It is dead for good, or only cut off for a while."""
    if not (nodes := _healthy(run)):
        return None
    name, status = run.rng.choice(nodes).name, run.rng.choice(["Unknown", "Unknown", "False"])
    with run.outside_change("nodes failed", f"{name} Ready={status}"):
        node_faults.fail(run.world, name, status, deletes_pods=run.rng.random() < 0.8)
    return _recovery(run, [name]) if run.rng.random() < 0.5 else None


@disturbance(1, only_with="upkeep")
def set_a_bad_condition(run):
    if nodes := _healthy(run):
        name = run.rng.choice(nodes).name
        with run.outside_change("bad conditions", name):
            node_faults.set_condition(run.world, name, "KernelReady", "False")


@disturbance(0.7, may_last=True, only_with="upkeep")
def lose_a_zone(run):
    """Its nodes are unreachable, and instances that launch there never join."""
    cloud, zone, boot = run.world.cloud, run.rng.choice("xy"), run.world.cloud.on_launch
    names, over = [node.name for node in _healthy(run) if node.labels[ZONE_LABELS[0]] == zone], []

    def on_launch(group, instance):
        before = group.never_join
        group.never_join = before or (instance.zone == zone and not over)
        boot(group, instance)
        group.never_join = before

    with run.outside_change("zone outages", f"{zone}: {' '.join(names)}"):
        cloud.on_launch = on_launch
        for name in names:
            node_faults.fail(run.world, name)
    return lambda: (over.append(True), _recovery(run, names)())


def _new_image(run, group):
    run.world.cloud.set_image(group, f"ami-{run.rng.getrandbits(32):08x}")


@disturbance(1.2, only_with="upkeep")
def change_the_image(run):
    group = run.rng.choice(list(run.world.cloud.by_id.values()))
    with run.outside_change("new images", group.id):
        _new_image(run, group)


def _scaling_group(run):
    groups = run.world.cloud.by_id.values()
    idle = [g for g in groups if g.alive and not (isinstance(g, DirectGroup) or g.upgrading or g.extra)]
    return run.rng.choice(idle) if idle else None


@disturbance(0.8, only_with="upkeep")
def upgrade(run):
    """EKS raises the desired capacity, drains and terminates the old nodes, and lowers the capacity again."""
    if not (group := _scaling_group(run)):
        return
    world, old, surge = run.world, group.alive, 2 * len(group.zones) * group.weight

    def drain():
        with run.outside_change("steps of upgrades", f"{group.id} is drained"):
            for node in filter(None, (world.cluster.nodes.get(world.node_name(instance.id)) for instance in old)):
                world.cluster.change(node.name, taints=(*node.taints, Taint(CORDON_TAINT)))
                for pod in node.load.tasks:
                    world.cluster.delete(pod.uid)

    def finish():
        with run.outside_change("steps of upgrades", f"{group.id} is finished"):
            for instance in old:
                if instance.id in group.instances:
                    world.cloud.interrupt(instance.id, "operator")
            group.desired, group.upgrading = max(group.desired - surge, 0), False

    with run.outside_change(UPGRADE, group.id):
        _new_image(run, group)
        group.desired, group.upgrading = group.desired + surge, True
    world.after(_STEP_SECONDS, drain)
    world.after(2 * _STEP_SECONDS, finish)


@disturbance(1, only_with="upkeep")
def rebalance_capacity(run):
    """AWS launches above the desired capacity, and then terminates the instance that is at risk."""
    group = _scaling_group(run)
    if not group or group.fulfilled != group.desired:
        return
    world, old = run.world, run.rng.choice(group.alive)

    def finish():
        with run.outside_change("interruptions", old.id):
            group.extra = 0
            if old.id in group.instances:
                world.cloud.interrupt(old.id)

    with run.outside_change(REBALANCE, group.id):
        group.extra = group.weight
        world.cloud.launch(group, zone=old.zone)
    world.after(_STEP_SECONDS, finish)
