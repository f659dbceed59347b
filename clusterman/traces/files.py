"""Reads and writes files, which may be gzipped. Reading has a size limit."""

import gzip
import zlib
from pathlib import Path
from typing import Final, TypeVar

import msgspec

from clusterman.errors import ConfigError

_T = TypeVar("_T")
MAX_BYTES: Final = 512 * 2**20


def read_bytes(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfigError(f"{path}: is larger than the limit of {MAX_BYTES >> 20} MiB")
        return data
    except (OSError, EOFError, zlib.error) as error:
        raise ConfigError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as CSV UTF-8)") from None


def read_json(path: Path, kind: type[_T], what: str) -> _T:
    try:
        return msgspec.json.decode(read_text(path), type=kind, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: is not {what}: {error}") from None


def write_file(path: Path, data: bytes) -> None:
    try:
        path.write_bytes(gzip.compress(data, 6, mtime=0) if path.suffix.lower() == ".gz" else data)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be written: {error.strerror}") from None
