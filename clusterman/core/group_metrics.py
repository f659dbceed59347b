"""The two metrics that describe a pool's groups. This is a stored format: add fields with defaults, and change none.

A metric's value can only map names to numbers, so each name is `FIELD|GROUP|INSTANCE_TYPE`.
"""

from collections.abc import Mapping
from typing import Annotated, Final, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from clusterman.core.resources import Resources

SHAPES: Final = "group_shapes"
NODES: Final = "group_nodes"
# They are stored when they change, and at least this often.
REPEAT_SECONDS: Final = 3600
_MAX_BYTES: Final = 300_000  # a DynamoDB item holds 400 KB
_BYTES_PER_NUMBER: Final = 24

_Amount = Annotated[float, Meta(ge=0, le=1e15)]
_Nodes = Annotated[int, Meta(ge=0, le=100_000)]
_Size = Annotated[int, Meta(ge=0)]


class Kind(NamedTuple):
    """One instance type in one group."""

    group: str
    type: str


class Shape(Struct, frozen=True, omit_defaults=True):
    """What a new node of a kind offers and costs, and the settings of its group."""

    cpus: _Amount = 0
    mem: _Amount = 0
    disk: _Amount = 0
    gpus: _Amount = 0
    pods: _Size = 110
    weight: Annotated[int, Meta(ge=1)] = 1
    price: _Amount | None = None
    estimated_price: int = 0  # 1 or 0, like `direct`
    direct: int = 0
    priority: int = 0
    min_size: _Size = 0
    max_size: _Size = 0
    max_cpus: _Amount = 0  # a direct group's limits; 0 is no limit
    max_mem: _Amount = 0
    max_gpus: _Amount = 0

    @property
    def size(self) -> Resources:
        return Resources(self.cpus, self.mem, self.disk, self.gpus)


class Nodes(Struct, frozen=True, omit_defaults=True):
    """The running instances of a kind."""

    paid: _Nodes = 0
    ready: _Nodes = 0
    price: _Amount | None = None  # the mean of those that have one


_T = TypeVar("_T", Shape, Nodes)


def as_value(entries: Mapping[Kind, _T]) -> dict[str, float]:
    """Leaves out the last entries if the value would be too large to store, since that would block every removal."""
    value, size = dict[str, float](), 0
    for kind, entry in entries.items():
        named = {f"{field}|{kind.group}|{kind.type}": n for field, n in msgspec.to_builtins(entry).items()}
        size += sum(len(name.encode(errors="replace")) + _BYTES_PER_NUMBER for name in named)
        if size > _MAX_BYTES:
            break
        value |= named
    return value


def from_value(value: Mapping[str, float], entry_type: type[_T]) -> dict[Kind, _T]:
    """Raises msgspec.ValidationError. Fields of a later release are ignored."""
    fields: dict[Kind, dict[str, float]] = {}
    for name, number in value.items():
        field, _, rest = name.partition("|")
        group, _, instance_type = rest.rpartition("|")
        fields.setdefault(Kind(group, instance_type), {})[field] = number
    # Not strict, because a store may return a whole number as a float.
    return {kind: msgspec.convert(each, entry_type, strict=False) for kind, each in fields.items()}
