"""What the checks of `clusterman doctor` report."""

from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct


class Level(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"


class Finding(Struct, frozen=True):
    check: str
    level: Level
    message: str
    cure: str | None = None  # a hint on how to fix it


Result = tuple[Level, str] | tuple[Level, str, str]
Results = Iterator[Result]


def with_hint(level: Level, text: str, otherwise: str) -> tuple[Level, str, str]:
    """An error's message ends with a hint, if it has one."""
    cause, _, hint = text.rpartition("; ")
    return (level, cause, hint) if cause else (level, text, otherwise)
