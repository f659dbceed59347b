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
    "ami": tuple(_MEMBERSHIPS),
    "kubelet": (*_ORDERINGS, *_MEMBERSHIPS),
}


class Phase(StrEnum):
    PENDING = "pending"
    IN_PROGRESS = "inprogress"
    COMPLETED = "completed"
    SKIPPED = "skipped"
    STOPPED = "stop"
    FAILED = "failed"


OPEN: Final = (Phase.PENDING, Phase.IN_PROGRESS)


class NameRule(Struct, frozen=True):
    """What a valid name looks like: a regular expression, and an example for error messages."""

    pattern: str
    example: str


_ANY_NAME: Final = NameRule(r"\S+", example="those in `clusterman status`")
_VERSION: Final = NameRule(r"(?s)v?[0-9].*", example="22.04")
_RULES: Final = {
    "ami": NameRule(r"ami-[0-9a-f]{8,17}", example="ami-0123456789abcdef0"),
    "kubelet": NameRule(_VERSION.pattern, example="1.33"),
}


class Condition(Struct, frozen=True):
    """The state that nodes should be in. For uptime, the target is in seconds. A list is separated by commas."""

    trait: str
    operator: str
    target: str

    @property
    def values(self) -> list[str]:
        listed = self.target.split(",") if self.operator in ("in", "notin") else [self.target]
        return [value.strip().lower() for value in listed if value.strip()]

    @property
    def fault(self) -> str | None:
        """Why the condition is invalid on any cloud, or None."""
        return self.check(_ANY_NAME)

    def check(self, instance_types: NameRule) -> str | None:
        """Returns why the condition is invalid, or None. The adapter says how its cloud names instance types."""
        if self.trait not in OPERATORS:
            return f"{self.trait!r:.40} is not a trait; the traits are {', '.join(OPERATORS)}"
        if self.operator not in OPERATORS[self.trait]:
            known = ", ".join(OPERATORS[self.trait])
            return f"{self.operator!r:.40} is not an operator of {self.trait}; its operators are {known}"
        if self.trait == "uptime":
            if not re.fullmatch(r"[0-9]{1,12}", self.target):
                return f"{self.target!r:.40} is not a duration; write one like 14d"
            if self.operator not in ("lt", "le"):
                return "a new node cannot have a long uptime; write the state that nodes should be in, with lt or le"
            return None
        if self.operator not in ("in", "notin") and "," in self.target:
            return "a list needs the operator in or notin"
        rule = instance_types if self.trait == "instance_type" else _RULES.get(self.trait, _VERSION)
        if self.values and all(re.fullmatch(rule.pattern, value) for value in self.values):
            return None
        return f"{self.target!r:.40} is not a valid {self.trait}; write one like {rule.example}"

    def holds(self, actual: str) -> bool | None:
        """Returns None if the node's value is unknown. Versions are compared on as many parts as the target has."""
        if self.trait in ("instance_type", "ami"):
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
    selector: Selector = ()  # label_selectors, parsed
    attempts: int = 0
    message: str = ""
    fault: str | None = None  # why it cannot be carried out


class Progress(Struct, frozen=True):
    """The state of an open migration after a decision."""

    name: str
    phase: Phase
    left: int  # nodes that still fail the condition
    message: str
    obstacles: tuple[str, ...] = ()  # the message includes these too
