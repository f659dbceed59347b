"""What one pool's decision knows of the other pools. This is a stored format: add fields with defaults."""

from collections.abc import Mapping

from msgspec import Struct

from clusterman.core.nodes import Node
from clusterman.core.plan import PoolReason
from clusterman.core.pods import Pod
from clusterman.core.resources import Resources


class Refused(Struct, frozen=True):
    """Pending pods that no pool can take now."""

    pods: frozenset[str]  # uids
    reasons: tuple[PoolReason, ...]


class Lender(Struct, frozen=True):
    """The nodes that another pool keeps, and on which evicted pods could run."""

    pool: str
    nodes: tuple[str, ...]
    # The most that pods may request of these nodes before the pool would grow. None if it takes no further pods.
    most: Resources | None = None
    rank: tuple[int, int] = (0, 0)  # of two pools that could take each other's pods, the higher keeps its nodes


class Promise(Struct, frozen=True):
    """Room on `node` for pods that `pool` evicts from `origin`."""

    pool: str
    origin: str
    node: str
    pods: tuple[Pod, ...]


class Neighbours(Struct, frozen=True, omit_defaults=True):
    pods: frozenset[str] = frozenset()  # uids of the pending pods that are routed to this pool
    refused: tuple[Refused, ...] = ()  # among those
    # Nodes, real or planned, with the other pools' pending pods that a spread or an affinity must count.
    expected: tuple[Node, ...] = ()
    lenders: tuple[Lender, ...] = ()
    promises: tuple[Promise, ...] = ()
    evictions: Mapping[str, int] = {}  # that the other pools plan, by PodDisruptionBudget
    # Of each cluster limit: what the other pools use, and what is kept for those of a higher priority.
    taken: Mapping[str, float] = {}
    uncounted: tuple[str, ...] = ()  # pools that are starting. Until they are counted, each limit is taken in full
    version: int = 0  # rises when a pool starts a removal or promises room

    def promise_on(self, node: str) -> Promise | None:
        return next((promise for promise in self.promises if promise.node == node), None)
