"""Everything that one decision depends on. This is a stored format: add fields with defaults, and change none."""

import math
from typing import Any, Final

import msgspec
from msgspec import Struct

from clusterman.core.memory import Memory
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
        policy = _spell_infinities(msgspec.to_builtins(self.policy))
        return msgspec.json.encode({"kind": KIND, "version": VERSION, **msgspec.structs.asdict(self), "policy": policy})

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


def _spell_infinities(value: Any) -> Any:
    """JSON would make them null."""
    if isinstance(value, dict):
        return {key: _spell_infinities(item) for key, item in value.items()}
    return "inf" if value == math.inf else value
