"""The stored form of a pause, an offset, the memory or a record: a version byte, then compressed JSON."""

import lzma
import zlib
from collections.abc import Callable
from typing import Final, TypeVar

import msgspec
from msgspec import structs

from clusterman.core.memory import Memory
from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import Record

_T = TypeVar("_T")
_VERSION: Final = b"\x01"
_TIGHT_VERSION: Final = b"\x02"
_DECOMPRESS: Final[dict[bytes, Callable[[bytes], bytes]]] = {_VERSION: zlib.decompress, _TIGHT_VERSION: lzma.decompress}
_LARGEST_RECORD: Final = 200_000  # a DynamoDB item may have 400 KB, and a ConfigMap 1 MiB
_MOST_ROWS: Final = 200


def pack(value: msgspec.Struct) -> bytes:
    return _VERSION + zlib.compress(msgspec.json.encode(value), 1)


def pack_record(record: Record) -> bytes:
    """For a store with a limit on size. What was left alone is cut before what was done, and the record says so."""
    if len(packed := pack(record)) <= _LARGEST_RECORD:
        return packed
    whole = f"{len(record.removals):,} removals and {len(record.kept):,} kept nodes"
    note = Reason(ReasonCode.RECORD_SHORTENED, f"the record was too large to store whole; it had {whole}")
    record = structs.replace(
        record,
        kept=record.kept[:_MOST_ROWS],
        pending=record.pending[:_MOST_ROWS],
        removals=tuple(structs.replace(removal, pods=()) for removal in record.removals),
        reasons=(*record.reasons[:_MOST_ROWS], note),
    )
    if len(packed := pack(record)) <= _LARGEST_RECORD:
        return packed
    return pack(
        structs.replace(
            record,
            groups=tuple(structs.replace(group, shield=(), unshield=()) for group in record.groups),
            removals=record.removals[:_MOST_ROWS],
            withdrawals=record.withdrawals[:_MOST_ROWS],
            outcomes=tuple(sorted(record.outcomes, key=lambda outcome: not outcome.failed)[:_MOST_ROWS]),
        )
    )


def pack_memory(memory: Memory, most_bytes: int) -> bytes:
    """Only old rejections can be spared, since the rest guards removals. Raises ValueError if that is not enough."""
    if len(packed := pack(memory)) > most_bytes:
        memory = structs.replace(memory, rejections=memory.rejections[:_MOST_ROWS])
        # Slower than deflate, but it sees far enough back to find the same instances in each of the lists.
        packed = _TIGHT_VERSION + lzma.compress(msgspec.json.encode(memory), preset=4)
    if len(packed) > most_bytes:
        raise ValueError(f"the pool's memory takes {len(packed):,} bytes, and {most_bytes:,} fit; split the pool")
    return packed


def unpack(data: bytes, kind: type[_T]) -> _T:
    """Raises ValueError if the data is damaged or from a later format."""
    if data[:1] not in _DECOMPRESS:
        raise ValueError(f"its {kind.__name__.lower()} is damaged, or in a later version's format")
    try:
        return msgspec.json.decode(_DECOMPRESS[data[:1]](data[1:]), type=kind)
    except (zlib.error, lzma.LZMAError, msgspec.DecodeError) as error:
        raise ValueError(f"its {kind.__name__.lower()} is damaged ({error})") from error
