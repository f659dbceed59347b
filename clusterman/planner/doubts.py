"""What the observation itself gives cause to doubt. Any doubt blocks every removal, and none blocks growth."""

from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.wording import count, some
from clusterman.planner.pool.state import PoolState


def pool_doubts(pool: PoolState) -> list[Reason]:
    snapshot, policy, memory = pool.snapshot, pool.policy, pool.memory
    messages = [*snapshot.cluster.doubts, *(group.doubt for group in snapshot.groups if group.doubt)]
    doubts = [Reason(ReasonCode.INCOMPLETE_DATA, message) for message in dict.fromkeys(messages)]
    if policy.prevent_scale_down_after_capacity_loss:
        lost = sorted(memory.joined - pool.joined - memory.leaving - memory.ended.keys())
        if len(lost) > policy.instance_loss_threshold:
            message = (
                f"{count(len(lost), 'node')} disappeared ({some(lost)}), "
                f"more than instance_loss_threshold ({policy.instance_loss_threshold})"
            )
            doubts.append(Reason(ReasonCode.CAPACITY_LOSS, message))
    return doubts
