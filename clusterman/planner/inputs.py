"""Everything that one decision depends on. This is a stored format: add fields with defaults, and change none."""

import math
from collections.abc import Sequence
from typing import Any, Final

import msgspec
from msgspec import Struct, structs

from clusterman.core.memory import Memory
from clusterman.core.nodes import Node
from clusterman.core.policy import Policy
from clusterman.core.record import PoolId, Record
from clusterman.core.snapshot import Reading, Snapshot
from clusterman.planner.decide import decide
from clusterman.planner.pool.state import PoolState

KIND: Final = "ClustermanSnapshot"
VERSION: Final = 1


class Inputs(Struct, frozen=True):
    pool: PoolId
    policy: Policy
    snapshot: Snapshot
    memory: Memory
    reading: Reading

    def pool_state(self) -> PoolState:
        return PoolState(self.snapshot, self.policy, self.memory)

    def decision(self, state: PoolState | None = None) -> Record:
        return Record.of(self.pool, decide(state or self.pool_state(), self.reading).plan, (), dry_run=True)

    def encode(self) -> bytes:
        return encode_all([self])

    @classmethod
    def decode(cls, data: bytes) -> "Inputs":
        """Raises ValueError."""
        try:
            if (version := msgspec.json.decode(data, type=_Header).version) != VERSION:
                raise ValueError(f"it has format version {version}, and this clusterman knows {VERSION}; upgrade")
            return msgspec.json.decode(data, type=cls, strict=False)
        except msgspec.DecodeError as error:
            raise ValueError(f"it is damaged: {error}") from error


class _Header(Struct):
    version: int


class _OtherPool(Struct):
    inputs: Inputs
    same_nodes: bool  # as the first pool, so they are not written again


class _OtherPools(Struct):
    other_pools: list[_OtherPool] = []


def encode_all(pools: Sequence[Inputs]) -> bytes:
    """It is a snapshot of the first pool, with one more field for the others."""
    first, others = pools[0], []
    for inputs in pools[1:]:
        same = inputs.snapshot.cluster.nodes == first.snapshot.cluster.nodes
        others.append({"inputs": _fields(_with_nodes(inputs, ()) if same else inputs), "same_nodes": same})
    more = {"other_pools": others} if others else {}
    return msgspec.json.encode({"kind": KIND, "version": VERSION, **_fields(first), **more})


def decode_all(data: bytes) -> list[Inputs]:
    """Raises ValueError."""
    first = Inputs.decode(data)
    try:
        others = msgspec.json.decode(data, type=_OtherPools, strict=False).other_pools
    except msgspec.DecodeError as error:
        raise ValueError(f"it is damaged: {error}") from error
    nodes = first.snapshot.cluster.nodes
    return [first, *(_with_nodes(each.inputs, nodes) if each.same_nodes else each.inputs for each in others)]


def _fields(inputs: Inputs) -> dict[str, Any]:
    return {**structs.asdict(inputs), "policy": _spell_infinities(msgspec.to_builtins(inputs.policy))}


def _with_nodes(inputs: Inputs, nodes: tuple[Node, ...]) -> Inputs:
    cluster = structs.replace(inputs.snapshot.cluster, nodes=nodes)
    return structs.replace(inputs, snapshot=structs.replace(inputs.snapshot, cluster=cluster))


def _spell_infinities(value: Any) -> Any:
    """JSON would make them null."""
    if isinstance(value, dict):
        return {key: _spell_infinities(item) for key, item in value.items()}
    return "inf" if value == math.inf else value
