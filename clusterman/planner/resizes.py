"""From a group's target to its desired capacity, and the scale-in protection that makes the change safe."""

from clusterman.core.memory import GroupMemory
from clusterman.core.plan import GroupChange
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.group_state import GroupState
from clusterman.planner.pool.newcomers import LATE_LAUNCH_SECONDS
from clusterman.planner.scale_down.zones import needs_protection


def group_change(ledger: Ledger, group: GroupState) -> GroupChange:
    pool, cloud, desired = ledger.pool, group.cloud, ledger.targets.desired(group.id)
    memory = pool.memory.groups.get(group.id, GroupMemory())
    protect: tuple[str, ...] = ()
    unprotect: tuple[str, ...] = ()
    may_unprotect = pool.now - memory.shielded_at >= LATE_LAUNCH_SECONDS and not pool.snapshot.pause
    heaviest = max((kind.weight for kind in cloud.types), default=0)
    if desired < cloud.desired or needs_protection(ledger, group):
        # Otherwise the cloud could pick one to terminate: if an instance launches just now, or to balance the zones.
        protect = tuple(sorted(instance.id for instance in cloud.alive if not instance.shielded))
    elif desired > cloud.fulfilled and any(instance.weight < heaviest for instance in cloud.alive):
        # A heavy launch may overshoot by a light instance or more, which the cloud would then terminate.
        exposed = (i.id for i in cloud.alive if i.weight < heaviest and not i.shielded)
        protect = tuple(sorted(exposed)) if desired > cloud.desired else ()
    elif memory.shielded and may_unprotect and not (cloud.would_scale_in or cloud.would_rebalance):
        unprotect = tuple(sorted({i.id for i in cloud.alive if i.shielded} & set(memory.shielded)))
    target = ledger.targets[group.id]
    return GroupChange(group.id, group.target, target, cloud.desired, desired, protect, unprotect, cloud.direct)
