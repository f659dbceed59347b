"""The stored form of a pause, an offset, the memory or a record: a version byte, then deflated JSON."""

import zlib
from typing import Final, TypeVar

import msgspec

_T = TypeVar("_T")
_VERSION: Final = b"\x01"


def pack(value: msgspec.Struct) -> bytes:
    return _VERSION + zlib.compress(msgspec.json.encode(value), 1)


def unpack(data: bytes, kind: type[_T]) -> _T:
    """Raises ValueError if the data is damaged or from a later format."""
    if data[:1] != _VERSION:
        raise ValueError(f"its {kind.__name__.lower()} is damaged, or in a later version's format")
    try:
        return msgspec.json.decode(zlib.decompress(data[1:]), type=kind)
    except (zlib.error, msgspec.DecodeError) as error:
        raise ValueError(f"its {kind.__name__.lower()} is damaged ({error})") from error
