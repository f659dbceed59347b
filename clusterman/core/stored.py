"""The stored form of a pause, an offset, the memory or a record: a version byte, then compressed JSON."""

import lzma
import zlib
from collections import Counter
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
_LZMA_VERSION: Final = b"\x02"
_DECOMPRESS: Final[dict[bytes, Callable[[bytes], bytes]]] = {_VERSION: zlib.decompress, _LZMA_VERSION: lzma.decompress}
_LARGEST_RECORD: Final = 200_000  # a DynamoDB item may have 400 KB, and a ConfigMap 1 MiB
_MAX_ROWS: Final = 200


class DamagedError(ValueError):
    """A stored value was read, and cannot be decoded. A store raises its StorageError from this one."""


def pack(value: msgspec.Struct) -> bytes:
    return _VERSION + zlib.compress(msgspec.json.encode(value), 1)


def pack_record(record: Record) -> bytes:
    """Packs for a store with a size limit. Kept nodes and pods are cut before actions, and the record says so."""
    if len(packed := pack(record)) <= _LARGEST_RECORD:
        return packed
    whole = f"{len(record.removals):,} removals and {record.kept_count:,} kept nodes"
    note = Reason(ReasonCode.RECORD_SHORTENED, f"the record was too large to store whole; it had {whole}")
    record = structs.replace(
        record,
        kept=record.kept[:_MAX_ROWS],
        kept_omitted=dict(Counter(record.kept_omitted) + Counter(str(v.reason.code) for v in record.kept[_MAX_ROWS:])),
        pending=record.pending[:_MAX_ROWS],
        removals=tuple(structs.replace(removal, pods=()) for removal in record.removals),
        reasons=(*record.reasons[:_MAX_ROWS], note),
    )
    if len(packed := pack(record)) <= _LARGEST_RECORD:
        return packed
    return pack(
        structs.replace(
            record,
            groups=tuple(structs.replace(group, shield=(), unshield=()) for group in record.groups),
            removals=record.removals[:_MAX_ROWS],
            withdrawals=record.withdrawals[:_MAX_ROWS],
            outcomes=tuple(sorted(record.outcomes, key=lambda outcome: not outcome.failed)[:_MAX_ROWS]),
        )
    )


def pack_memory(memory: Memory, most_bytes: int) -> bytes:
    """Drops only old rejections, because the rest keeps removals safe. Raises ValueError if it is still too large."""
    if len(packed := pack(memory)) > most_bytes:
        memory = structs.replace(memory, rejections=memory.rejections[:_MAX_ROWS])
        # LZMA is slower than deflate, but its window is large enough to find the instance ids that the lists repeat.
        packed = _LZMA_VERSION + lzma.compress(msgspec.json.encode(memory), preset=4)
    if len(packed) > most_bytes:
        raise ValueError(f"the pool's memory takes {len(packed):,} bytes; the limit is {most_bytes:,}; split the pool")
    return packed


def unpack(data: bytes, kind: type[_T]) -> _T:
    """Raises DamagedError if the data is damaged or from a later format."""
    if not isinstance(data, bytes) or data[:1] not in _DECOMPRESS:
        raise DamagedError(f"its {kind.__name__.lower()} is damaged, or in a later version's format")
    try:
        return msgspec.json.decode(_DECOMPRESS[data[:1]](data[1:]), type=kind)
    except (zlib.error, lzma.LZMAError, msgspec.DecodeError, UnicodeError) as error:
        raise DamagedError(f"its {kind.__name__.lower()} is damaged ({error})") from error
