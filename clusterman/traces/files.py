"""Reads and writes files, which may be gzipped. Reading has a size limit."""

import gzip
import zlib
from pathlib import Path
from typing import Final, TypeVar

import msgspec

from clusterman.errors import ConfigError

_T = TypeVar("_T")
MAX_BYTES: Final = 512 * 2**20
MAX_JSON_BYTES: Final = 128 * 2**20


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    """The limit applies after decompression."""
    too_large = ConfigError(f"{path}: is larger than the limit of {limit >> 20} MiB")
    try:
        if path.stat().st_size > limit:
            raise too_large
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ConfigError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > limit:
        raise too_large
    return data


def read_json(path: Path, kind: type[_T], what: str) -> _T:
    try:
        return msgspec.json.decode(read_bytes(path, MAX_JSON_BYTES).decode("utf-8-sig"), type=kind, strict=False)
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: is not {what}: {error}") from None


def write_file(path: Path, data: bytes) -> None:
    try:
        path.write_bytes(gzip.compress(data, 6, mtime=0) if path.suffix.lower() == ".gz" else data)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be written: {error.strerror}") from None
