"""Requests to replace the nodes that fail a condition."""

import operator
import re
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, Final

from msgspec import Struct

from clusterman.core.selectors import Selector
from clusterman.core.wording import duration

_ORDERINGS: Final[Mapping[str, Callable[[Any, Any], bool]]] = {
    name: getattr(operator, name) for name in ("gt", "ge", "lt", "le")
}
_MEMBERSHIPS: Final = {"eq": True, "ne": False, "in": True, "notin": False}
OPERATORS: Final = {
    "kernel": (*_ORDERINGS, *_MEMBERSHIPS),
    "lsbrelease": (*_ORDERINGS, *_MEMBERSHIPS),
    "instance_type": tuple(_MEMBERSHIPS),
    "uptime": tuple(_ORDERINGS),
}


class Phase(StrEnum):
    PENDING = "pending"
    IN_PROGRESS = "inprogress"
    COMPLETED = "completed"
    SKIPPED = "skipped"
    STOPPED = "stop"
    FAILED = "failed"


OPEN: Final = (Phase.PENDING, Phase.IN_PROGRESS)


class Condition(Struct, frozen=True):
    """The state that is wanted. An uptime's target is in seconds, and a list's has commas."""

    trait: str
    operator: str
    target: str

    @property
    def values(self) -> list[str]:
        listed = self.target.split(",") if self.operator in ("in", "notin") else [self.target]
        return [value.strip().lower() for value in listed if value.strip()]

    @property
    def fault(self) -> str | None:
        if self.trait not in OPERATORS:
            return f"{self.trait!r:.40} is not a trait; the traits are {', '.join(OPERATORS)}"
        if self.operator not in OPERATORS[self.trait]:
            known = ", ".join(OPERATORS[self.trait])
            return f"{self.operator!r:.40} is not an operator of {self.trait}; its operators are {known}"
        if self.trait == "uptime":
            if not re.fullmatch(r"[0-9]{1,12}", self.target):
                return f"{self.target!r:.40} is not a duration; write one like 14d"
            return None if self.operator[0] == "l" else "no new node has a long uptime; the condition is what is wanted"
        if self.operator not in ("in", "notin") and "," in self.target:
            return "a list needs the operator in or notin"
        if self.trait == "instance_type":
            sound, example = [re.fullmatch(r"[a-z0-9-]+\.[a-z0-9-]+", value) for value in self.values], "m6i.large"
        else:
            sound, example = [re.match(r"v?[0-9]", value) for value in self.values], "22.04"
        return None if sound and all(sound) else f"{self.target!r:.40} is no {self.trait}; write one like {example}"

    def holds(self, actual: str) -> bool | None:
        """None if the node does not tell. A version is compared only as far as the target spells it out."""
        if self.trait == "instance_type":
            return (actual.lower() in self.values) == _MEMBERSHIPS[self.operator] if actual else None
        if self.trait == "uptime":
            return _ORDERINGS[self.operator](float(actual), float(self.target)) if actual else None
        if not (version := _numbers(actual)):
            return None
        pairs = [((*version, *[0] * len(wanted))[: len(wanted)], wanted) for wanted in map(_numbers, self.values)]
        if self.operator in _ORDERINGS:
            return _ORDERINGS[self.operator](*pairs[0])
        return any(mine == wanted for mine, wanted in pairs) == _MEMBERSHIPS[self.operator]

    def __str__(self) -> str:
        timed = self.trait == "uptime" and not self.fault
        return f"{self.trait} {self.operator} {duration(float(self.target)) if timed else self.target:.200}"


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(digits) for digits in re.findall(r"[0-9]{1,18}", version))


class Migration(Struct, frozen=True, kw_only=True):
    name: str
    condition: Condition
    created: float
    phase: str = Phase.PENDING
    label_selectors: tuple[str, ...] = ()
    selector: Selector = ()  # the same, parsed
    attempts: int = 0
    message: str = ""
    fault: str | None = None  # why it cannot be carried out


class Progress(Struct, frozen=True):
    """Where a decision leaves an open migration."""

    name: str
    phase: Phase
    left: int  # nodes that still fail the condition
    message: str
    obstacles: tuple[str, ...] = ()  # which the message also tells of
