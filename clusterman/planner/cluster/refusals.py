"""What a pool makes of the pending pods that were routed to it, and why it does not take some."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum, auto
from typing import Final

from msgspec import Struct

from clusterman.core.reasons import ReasonCode
from clusterman.planner.pool.group_state import GroupState
from clusterman.planner.pool.purchases import Purchase
from clusterman.planner.pool.state import PoolState


class Cause(IntEnum):
    """A pod that every pool refuses waits in the pool whose cause comes first."""

    FAILING = auto()  # its launches fail, and it keeps trying
    OVER_LIMIT = auto()  # a limit that only its own decision can check, such as one on cost
    LIMITED = auto()
    UNFIT = auto()
    FOREIGN = auto()  # the pod's label, selector or tolerations rule the pool out
    ABSENT = auto()


class Refusal(Struct, frozen=True):
    cause: Cause
    message: str


PAUSED: Final = Refusal(Cause.LIMITED, "the pool is paused")
_NOT_ADMITTED: Final = Refusal(Cause.FOREIGN, "its selectors and tolerations admit no group's nodes")
_MOST_SERVED: Final = 2000  # the memory's size is limited
_CAUSES: Final[dict[str, Cause]] = {
    ReasonCode.POD_BLOCKED: Cause.LIMITED,
    ReasonCode.POD_UNFIT: Cause.UNFIT,
    ReasonCode.POD_IGNORED: Cause.UNFIT,
}


def failing(group: GroupState) -> Refusal:
    cause = group.launch_problem or group.failing_to_join or (group.backed_off and group.backed_off.cause)
    return Refusal(Cause.FAILING, f"{group.id} delivers no nodes: {cause}")


def refusals_of(pool: PoolState) -> dict[str, Refusal]:
    """By uid. A pod that a new node did not help is not refused, or every pool would buy one for it."""
    neighbours, reported = pool.snapshot.neighbours, {pod.uid for pods in pool.demand.reported for pod in pods}
    refusals = dict.fromkeys(neighbours.pods - reported if neighbours else (), _NOT_ADMITTED)
    for report, pods in zip(pool.demand.reports, pool.demand.reported, strict=True):
        code, refusal = report.reason.code, None
        if code in _CAUSES:
            refusal = Refusal(_CAUSES[code], report.reason.message.partition(": ")[2] or report.reason.message)
        elif code == ReasonCode.POD_NEEDS_NODE and pool.snapshot.pause:
            refusal = PAUSED
        elif code == ReasonCode.POD_NEEDS_NODE and pool.groups[report.groups[0]].last_resort:
            refusal = failing(pool.groups[report.groups[0]])
        if refusal:
            refusals |= dict.fromkeys((pod.uid for pod in pods), refusal)
    return refusals


def to_buy_for(pool: PoolState) -> Iterator[str]:
    """The uids of the pods that need a node which the pool has not asked for yet.

    A pod that the scheduler has kept off a running node is left out. Sent from room to room, it would never get one.
    """
    asked_for = Counter({name: group.unfilled for name, group in pool.groups.items()})
    for purchase in pool.demand.purchases:
        asked_for[purchase.group] -= purchase.weight
        if asked_for[purchase.group] < 0 and purchase.bin:
            yield from (pod.uid for pod in purchase.bin.placed if pod.uid not in pool.demand.trials)


def served_pods(pool: PoolState, unbought: Sequence[Purchase]) -> frozenset[int]:
    """As in Memory."""
    if not (pool.snapshot.neighbours and pool.snapshot.neighbours.pods):
        return frozenset()
    waiting = {pod.uid for purchase in unbought if purchase.bin for pod in purchase.bin.placed}
    return frozenset(
        map(checksum, sorted(pool.snapshot.neighbours.pods - refusals_of(pool).keys() - waiting)[:_MOST_SERVED])
    )


def checksum(uid: str) -> int:
    return zlib.crc32(uid.encode())
