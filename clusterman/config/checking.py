"""Checks a document against the schema, and reports every error, not only the first."""

import difflib
import functools
import types
import typing
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import msgspec
from msgspec import inspect

from clusterman.config.schema import UNUSED, Cluster, Section
from clusterman.core.quantities import truth_of
from clusterman.errors import ConfigError

# If these were left blank, their defaults could select another cluster or another installation.
_NEVER_BLANK = ("kube_context", "namespace")


class Findings:
    def __init__(self) -> None:
        self.errors: list[str] = []
        self.unused: dict[str, list[str]] = {}

    def error(self, origin: str, key: str, message: str) -> None:
        self.errors.append(f"{origin}: {key}: {message}" if key else f"{origin}: {message}")

    def raise_errors(self) -> None:
        if len(self.errors) == 1:
            raise ConfigError(self.errors[0])
        if self.errors:
            raise ConfigError("\n  ".join([f"the config has {len(self.errors)} errors:", *self.errors]))


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    spellings = {_plain(choice): choice for choice in choices}
    close = difflib.get_close_matches(_plain(word), spellings, n=1, cutoff=0.7)
    return spellings[close[0]] if close else None


def _plain(word: str) -> str:
    return word.lower().replace("-", "").replace("_", "").strip()


class Checker:
    """Returns the valid part of a document, converted, and reports errors for the rest."""

    def __init__(self, origin: str, findings: Findings) -> None:
        self._origin, self._findings = origin, findings
        self._root: type[Section] = Section

    def document(self, value: Any, section: type[Section], path: str = "") -> dict[str, Any]:
        self._root = section
        return self._section({} if value is None else value, section, path) or {}

    def _section(self, value: Any, section: type[Section], path: str) -> dict[str, Any] | None:
        if not isinstance(value, dict):
            self._error(path, f"must be a mapping of keys to values, not {_shown(value)}")
            return None
        kinds = _kinds(section)
        checked = {}
        for key, item in value.items():
            where = f"{path}.{key}" if path else str(key)
            if key not in kinds:
                if not str(key).startswith("x-"):  # a place for YAML anchors
                    self._error(where, self._unknown(str(key), section))
            elif UNUSED in _notes(kinds[key]):
                self._findings.unused.setdefault(self._origin, []).append(where)
            elif item is None:
                # A limit or a mode that was left blank by accident must not silently get the default.
                if _needs_a_value(kinds[key]) or (section is Cluster and key in _NEVER_BLANK):
                    self._error(where, "has no value; give it one, or remove the line")
            elif (converted := self._value(item, kinds[key], where)) is not None:
                checked[key] = converted
        required = [field.name for field in msgspec.structs.fields(section) if field.required]
        for name in required:
            if value.get(name) is None:
                self._error(path, f"needs {name}")
        return checked if all(name in checked for name in required) else None

    def _value(self, value: Any, kind: Any, path: str) -> Any:
        kind = _without_none(kind)
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if _is_section(kind):
            return self._section(value, kind, path)
        if origin is list and _is_section(arguments[0]):
            if not isinstance(value, list):
                return self._error(path, "must be a list; begin each entry with `- `")
            items = (self._section(item, arguments[0], f"{path}[{n}]") for n, item in enumerate(value))
            return [item for item in items if item is not None]
        if origin is dict and _is_section(arguments[1]):
            if not isinstance(value, dict):
                return self._error(path, f"must be a mapping of names to settings, not {_shown(value)}")
            return {str(k): self._section(item or {}, arguments[1], f"{path}.{k}") or {} for k, item in value.items()}
        if isinstance(value, str) and arguments[:1] == (bool,) and (truth := truth_of(value)) is not None:
            return truth
        if value == "" and path.endswith("_queue_url"):
            return None  # templates write an unset URL this way
        try:
            return msgspec.convert(_lowered(value) if "Literal" in str(kind) else value, kind, strict=False)
        except msgspec.ValidationError:
            description = next((note.description for note in reversed(_notes(kind)) if note.description), "valid")
            # A URL or a free-form parameter could hold a secret.
            shown = (
                "this" if "URL" in description or "shell" in description or isinstance(value, dict) else _shown(value)
            )
            return self._error(path, f"{shown} is not allowed; it must be {description}{_hint(value, description)}")

    def _unknown(self, key: str, section: type[Section]) -> str:
        known = [name for name, kind in _kinds(section).items() if UNUSED not in _notes(kind)]
        if places := [path for path in _paths(self._root) if "." in path and key in (path, path.rpartition(".")[2])]:
            parent, _, name = places[0].rpartition(".")
            return f"is not known here; write `{name}:` indented under `{parent}:`"
        if suggestion := did_you_mean(key, known) or did_you_mean(key, _kinds(section)):
            return f"is not a known key; did you mean {suggestion}?"
        return f"is not a known key; the keys here are {', '.join(known)}"

    def _error(self, path: str, message: str) -> Any:
        self._findings.error(self._origin, path, message)


@functools.cache
def _kinds(section: type[Section]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(section)}


def _paths(section: type[Section]) -> Iterator[str]:
    for name, kind in _kinds(section).items():
        yield name
        if _is_section(kind):
            yield from (f"{name}.{path}" for path in _paths(kind))


def _is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Section)


def _needs_a_value(kind: Any) -> bool:
    described = inspect.type_info(_without_none(kind))
    described = described.type if isinstance(described, inspect.Metadata) else described
    return isinstance(described, inspect.IntType | inspect.FloatType | inspect.BoolType | inspect.LiteralType)


def _lowered(value: Any) -> Any:
    if isinstance(value, list):
        return [_lowered(item) for item in value]
    return value.lower() if isinstance(value, str) else value


def _without_none(kind: Any) -> Any:
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        return next(option for option in typing.get_args(kind) if option is not type(None))
    return kind


def _notes(kind: Any) -> tuple[msgspec.Meta, ...]:
    return typing.get_args(kind)[1:] if typing.get_origin(kind) is Annotated else ()


def _shown(value: Any) -> str:
    return f"{value!r:.60}"


def _hint(value: Any, description: str) -> str:
    """Suggests the number that was probably meant by a percentage or a decimal comma."""
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        return ""
    if "fraction" not in description:
        return ""
    if text.endswith("%") or 1 < number <= 100:
        return f": write {number / 100:g} for {number:g}%"
    return f": write {number:g}" if "," in text else ""
