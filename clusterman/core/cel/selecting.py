"""Whether selectors choose a device."""

import functools
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import Any

from clusterman.core.cel import values
from clusterman.core.cel.parsing import Tree, parse
from clusterman.core.cel.values import EvaluationError, UnsupportedError
from clusterman.core.devices import Device

_DRIVER = ("member", ("variable", "device"), ("value", "driver"))


class Match(Enum):
    YES = auto()
    NO = auto()
    FAILS = auto()  # the scheduler gives up on the pod when it meets this device
    UNKNOWN = auto()  # no selector that we can evaluate rules it out


def match(selectors: Iterable[str], device: Device) -> Match:
    found = Match.YES
    try:
        variables = values.variables_of(device)
        for selector in selectors:
            try:
                if not values.truth(_evaluate(_parsed(selector), variables)):
                    return Match.NO
            except (UnsupportedError, RecursionError):
                found = Match.UNKNOWN
    except EvaluationError:
        return Match.FAILS
    return found


def required_driver(selectors: Iterable[str]) -> str | None:
    """The driver that a selector names, as nearly every device class does."""
    for tree in map(_parsed, selectors):
        for part in tree[1:] if tree[0] == "&&" else (tree,):
            if part[0] == "==" and _DRIVER in part[1:]:
                for side in part[1:]:
                    if side[0] == "value":
                        return str(side[1])
    return None


@functools.lru_cache(maxsize=1024)
def _parsed(selector: str) -> Tree:
    try:
        return parse(selector)
    except UnsupportedError:
        return ("unsupported",)


def _evaluate(tree: Tree, variables: Mapping[str, Any]) -> Any:
    match tree:
        case "value", value:
            return value
        case "variable", name if name in variables:
            return variables[name]
        case "member", container, key:
            return values.member(_evaluate(container, variables), _evaluate(key, variables))
        case ("&&" | "||") as sign, *parts:
            return _series(parts, variables, decisive=sign == "||")
        case "!", part:
            return not values.truth(_evaluate(part, variables))
        case "?", condition, chosen, other:
            return _evaluate(chosen if values.truth(_evaluate(condition, variables)) else other, variables)
        case "in", item, container:
            return values.contains(_evaluate(container, variables), _evaluate(item, variables))
        case ("==" | "!=" | "<" | "<=" | ">" | ">=") as sign, left, right:
            return values.compare(sign, _evaluate(left, variables), _evaluate(right, variables))
        case "list", *items:
            found = [_evaluate(item, variables) for item in items]
            if not any(isinstance(item, list) for item in found):  # `bind` could double a nested list many times
                return found
        case "call", function, *arguments:
            return function(*(_evaluate(argument, variables) for argument in arguments))
        case "bind", name, value, body:
            try:
                bound = _evaluate(value, variables)
            except EvaluationError:
                raise UnsupportedError from None  # it is an error only if the body reads it
            return _evaluate(body, {**variables, name: bound})
    raise UnsupportedError


def _series(parts: list[Tree], variables: Mapping[str, Any], *, decisive: bool) -> bool:
    """In CEL, one decisive operand settles the result, even if an earlier one has failed."""
    failure: Exception | None = None
    for part in parts:
        try:
            if values.truth(_evaluate(part, variables)) is decisive:
                return decisive
        except (EvaluationError, UnsupportedError) as error:
            failure = failure if isinstance(failure, UnsupportedError) else error
    if failure:
        raise failure
    return not decisive
