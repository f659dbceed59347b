"""The values and functions of a device selector, with the meanings that Kubernetes gives them."""

import functools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, Final

from msgspec import Struct

from clusterman.core.devices import Device
from clusterman.core.quantities import amount_of

_VERSION: Final = re.compile(r"([0-9]{1,18})\.([0-9]{1,18})\.([0-9]{1,18})(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?")
# Python's engine backtracks, so a pattern from a pod could stall it. These are harmless, and RE2 reads them alike.
_PLAIN_PATTERN: Final = re.compile(r"(\(\?i\))?((?:[\w .^$|/:-]|\\[-.dw]|\[\^?[\w-]+\])[*+?]?|[()])*", re.ASCII)
_LONGEST_TEXT: Final = 64  # that an attribute can have
_MOST_CHOICES: Final = 4
_MOST_REPEATS: Final = 3
_ORDERINGS: Final = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class UnsupportedError(Exception):
    """The expression may be valid, but we do not evaluate it."""


class EvaluationError(Exception):
    """The expression fails for the scheduler too, as when it reads an attribute that the device lacks."""


class Quantity(Struct, frozen=True, order=True):
    amount: int


class Version(Struct, frozen=True, order=True):
    major: int
    minor: int
    patch: int
    released: bool
    prerelease: tuple[tuple[bool, int, str], ...]


class Domains(Struct, frozen=True):
    """`device.attributes` or `device.capacity`. A domain that the device lacks is an empty map."""

    values: Mapping[str, Any]


def variables_of(device: Device) -> dict[str, Any]:
    attributes = {**device.attributes, **{name: _version(text) for name, text in device.versions.items()}}
    capacity = {name: Quantity(amount) for name, amount in device.capacity.items()}
    return {"device": {"driver": device.driver, "attributes": Domains(attributes), "capacity": Domains(capacity)}}


def member(container: Any, key: Any) -> Any:
    if isinstance(container, Domains) and isinstance(key, str):
        prefix = f"{key}/"
        return {name.removeprefix(prefix): value for name, value in container.values.items() if name.startswith(prefix)}
    if not contains(_of_type(dict, container), key):
        # Later versions of Kubernetes give `device` more fields.
        raise UnsupportedError if isinstance(container.get("attributes"), Domains) else EvaluationError
    return container[key]


def contains(container: Any, item: Any) -> bool:
    if not isinstance(container, dict | list):
        raise UnsupportedError
    return any(compare("==", each, item) for each in container)


def compare(sign: str, left: Any, right: Any) -> bool:
    alike = type(left) is type(right)
    if sign in ("==", "!=") and (alike or isinstance(left, str | int)):
        return bool(alike and left == right) == (sign == "==")
    if not alike or not isinstance(left, str | int):
        raise EvaluationError
    return bool(_ORDERINGS[sign](left, right))


def truth(value: Any) -> bool:
    if not isinstance(value, bool):
        raise EvaluationError
    return value


def _of_type(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise UnsupportedError
    return value


def _quantity(text: Any) -> Quantity:
    try:
        if amount_of("cpu", _of_type(str, text)) % 1000 and amount_of("", text) < 1 << 50:
            raise UnsupportedError  # capacities are kept as whole numbers
        return Quantity(amount_of("", text))
    except ValueError:
        raise UnsupportedError from None


@functools.lru_cache(maxsize=256)
def _version(text: str) -> Version:
    if (match := _VERSION.fullmatch(text)) is None:
        raise EvaluationError
    parts = match[4].split(".") if match[4] else ()
    prerelease = tuple((False, int(part[:18]), "") if part.isdigit() else (True, 0, part) for part in parts)
    return Version(int(match[1]), int(match[2]), int(match[3]), not parts, prerelease)


def _compare_to(left: Any, right: Any) -> int:
    if type(left) is not type(right) or not isinstance(left, Quantity | Version):
        raise EvaluationError
    return int(left > right) - int(left < right)


@functools.lru_cache(maxsize=1024)
def _matches(text: str, pattern: str) -> bool:
    if max(len(text), len(pattern)) > _LONGEST_TEXT:
        raise UnsupportedError
    plain = _PLAIN_PATTERN.fullmatch(pattern) and pattern.count("(") <= _MOST_CHOICES
    if not plain or sum(map(pattern.removeprefix("(?i)").count, "*+?")) > _MOST_REPEATS:
        raise UnsupportedError
    try:
        return re.search(pattern, text) is not None
    except re.error:
        raise UnsupportedError from None


def _on_text(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: function(*(_of_type(str, argument) for argument in arguments))


# By name and number of arguments. A method's receiver is its first argument.
FUNCTIONS: Final[Mapping[tuple[str, int], Callable[..., Any]]] = {
    ("quantity", 1): _quantity,
    ("semver", 1): _on_text(_version),
    ("compareTo", 2): _compare_to,
    ("isGreaterThan", 2): lambda left, right: _compare_to(left, right) > 0,
    ("isLessThan", 2): lambda left, right: _compare_to(left, right) < 0,
    ("major", 1): lambda version: _of_type(Version, version).major,
    ("minor", 1): lambda version: _of_type(Version, version).minor,
    ("patch", 1): lambda version: _of_type(Version, version).patch,
    ("startsWith", 2): _on_text(str.startswith),
    ("endsWith", 2): _on_text(str.endswith),
    ("contains", 2): _on_text(operator.contains),
    ("matches", 2): _on_text(_matches),
    ("lowerAscii", 1): _on_text(lambda text: text.encode().lower().decode()),
    ("upperAscii", 1): _on_text(lambda text: text.encode().upper().decode()),
}
