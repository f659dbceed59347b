"""Replacing a set of nodes by a cheaper set. This is a stored format: add fields with defaults, and change none."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct, structs

from clusterman.core.offerings import Market, Offering
from clusterman.core.resources import Resources
from clusterman.core.wording import money, per_hour


class Stage(StrEnum):
    LAUNCHING = "launching"
    DRAINING = "draining"
    DONE = "done"
    ABANDONED = "abandoned"

    @property
    def finished(self) -> bool:
        return self in (Stage.DONE, Stage.ABANDONED)


class NewNode(Struct, frozen=True):
    group: str
    type: str
    zone: str
    price: float
    market: Market | None = None
    alternatives: tuple[Offering, ...] = ()

    @property
    def place(self) -> str:
        return ", ".join(filter(None, (f"in {self.group}", self.market, self.zone)))


class OldNode(Struct, frozen=True):
    instance_id: str
    node: str
    type: str
    price: float


class MovedPod(Struct, frozen=True):
    """A pod that is evicted from a node that stays."""

    uid: str
    key: str
    node: str
    round: int = 0  # it needs the room that the pods of earlier rounds leave


class Replacement(Struct, frozen=True, kw_only=True):
    """One command: launch `new`, wait until they are ready, check again, evict `first`, and drain `old`."""

    stage: Stage
    since: float
    old: tuple[OldNode, ...]
    new: tuple[NewNode, ...]
    saving: float  # for an hour
    evictions: int
    cost_before: float = 0.0  # of the whole pool, for an hour
    across_pools: bool = False  # some of the pods are expected to move to other pools' nodes
    draining_since: float | None = None
    note: str = ""  # what it waits for, or why it was abandoned
    earlier: tuple[str, ...] = ()  # instances that had just launched when it began, and so are not its new nodes
    staying: tuple[str, ...] = ()  # old instances whose drains were cancelled
    topped_up_at: float | None = None  # when it launched more nodes, because its pods no longer fitted
    first: tuple[MovedPod, ...] = ()  # they make room for the old nodes' pods, and count in `evictions`


class ExpensiveNode(Struct, frozen=True):
    """A node that costs much more than its pods need, and why it stays."""

    instance_id: str
    node: str
    price: float
    waste: float  # for an hour
    code: str
    message: str

    def cost(self, estimated: bool) -> str:
        return f"costs {per_hour(self.price, estimated)}, {money(self.waste)} more than its pods need"


class DemandHistory(Struct, frozen=True, omit_defaults=True):
    level: Resources = Resources()  # demand has stayed close to this since `steady_since`
    steady_since: float | None = None
    waiting_since: float | None = None  # when demand began to change
    peaks: tuple[tuple[float, Resources], ...] = ()
    usual: Resources = Resources()  # a moving average, which starts at the first steady level


class Consolidation(Struct, frozen=True, omit_defaults=True):
    """What consolidation remembers between cycles."""

    replacement: Replacement | None = None
    demand: DemandHistory = DemandHistory()
    expensive: tuple[ExpensiveNode, ...] = ()
    # The latest search: when, checksums of what it saw, and where the next goes on in a large pool.
    searched_at: float = 0.0
    outline: int = 0
    details: int = 0
    offset: int = 0
    failures: int = 0  # replacements in a row that saved nothing
    retry_at: float = 0.0
    failed_at_level: Resources = Resources()  # the demand at the latest of them
    failed_at_cost: float = 0.0  # the pool's hourly cost before them

    @property
    def draining(self) -> frozenset[str]:
        """The instances that the replacement is draining."""
        replacement = self.replacement
        if replacement is None or replacement.stage is not Stage.DRAINING:
            return frozenset()
        return frozenset(old.instance_id for old in replacement.old) - set(replacement.staying)

    def with_times(self, past: Callable[[float], float], future: Callable[[float], float]) -> "Consolidation":
        """Converts each time. `past` is for events, and `future` for ends of waits."""
        if self == Consolidation():
            return self
        replacement, demand = self.replacement, self.demand
        if replacement:
            began, topped_up = replacement.draining_since, replacement.topped_up_at
            replacement = structs.replace(
                replacement,
                since=past(replacement.since),
                draining_since=began and past(began),
                topped_up_at=topped_up and past(topped_up),
            )
        demand = structs.replace(
            demand,
            steady_since=demand.steady_since and past(demand.steady_since),
            waiting_since=demand.waiting_since and past(demand.waiting_since),
            peaks=tuple((past(time), need) for time, need in demand.peaks),
        )
        return structs.replace(
            self,
            replacement=replacement,
            demand=demand,
            searched_at=self.searched_at and past(self.searched_at),
            retry_at=self.retry_at and future(self.retry_at),
        )
