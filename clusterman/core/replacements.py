"""Replacing a set of nodes by a cheaper set. This is a stored format: add fields with defaults, and change none."""

from enum import StrEnum

from msgspec import Struct

from clusterman.core.offerings import Market, Offering
from clusterman.core.resources import Resources


class Stage(StrEnum):
    LAUNCHING = "launching"
    DRAINING = "draining"
    DONE = "done"
    ABANDONED = "abandoned"


class NewNode(Struct, frozen=True):
    group: str
    type: str
    zone: str
    price: float
    market: Market | None = None
    alternatives: tuple[Offering, ...] = ()


class OldNode(Struct, frozen=True):
    instance_id: str
    node: str
    type: str
    price: float


class Replacement(Struct, frozen=True, kw_only=True):
    """One command: launch `new`, wait until they are ready, check again, and drain `old`."""

    stage: Stage
    since: float
    old: tuple[OldNode, ...]
    new: tuple[NewNode, ...]
    saving: float  # for an hour
    evictions: int
    cost_before: float = 0.0  # of the whole pool, for an hour
    draining_since: float | None = None
    note: str = ""  # what it waits for, or why it was abandoned
    earlier: tuple[str, ...] = ()  # instances that had just launched when it began, and so are not its new nodes
    staying: tuple[str, ...] = ()  # old instances whose drains were cancelled


class ExpensiveNode(Struct, frozen=True):
    """A node that costs much more than its pods need, and why it stays."""

    instance_id: str
    node: str
    price: float
    waste: float  # for an hour
    code: str
    message: str


class DemandHistory(Struct, frozen=True, omit_defaults=True):
    level: Resources = Resources()  # demand has stayed close to this since `steady_since`
    steady_since: float | None = None
    waiting_since: float | None = None  # when demand began to change
    peaks: tuple[tuple[float, Resources], ...] = ()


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
    finished_at: float = 0.0
    failures: int = 0  # replacements in a row that saved nothing
    retry_at: float = 0.0
