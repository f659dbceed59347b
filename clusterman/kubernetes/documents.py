"""Turns a file from `kubectl get -o json` or `-o yaml` into JSON documents."""

import re
from collections.abc import Iterator
from typing import Any, Final

import msgspec
import yaml

from clusterman.errors import ConfigError

EXPORT: Final = "kubectl get nodes,pods,pdb,pvc,pv,namespaces,sc,csinodes,csidrivers,volumeattachments -A -o json"
# A command of its own, because kubectl prints nothing if the cluster lacks one of the kinds.
EXPORT_DEVICES: Final = "kubectl get resourceclaims,resourceslices,deviceclasses -A -o json"
SEPARATE_FILES: Final = "save each kubectl command to a file of its own"
_MAX_DEPTH: Final = 200
_LOADER: Final = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_JSON_OBJECT: Final = re.compile(rb"\s*\{")
# Kubernetes objects hold only JSON's types, so every other unquoted scalar is text. YAML 1.1 would give a type to
# `=`, `<<`, `on`, `1:30`, `0123` and dates. An exponent needs a sign, because a hash such as 5e4567 is not quoted.
_NUMBER: Final = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]+)?")
_WORDS: Final = {
    **dict.fromkeys(("true", "True", "TRUE"), b"true"),
    **dict.fromkeys(("false", "False", "FALSE"), b"false"),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), b"null"),
}


def json_documents(data: bytes, origin: str) -> list[bytes]:
    """The bytes go to the parsers as they are. YAML's also reads JSON in the UTF-16 that PowerShell's `>` writes."""
    if _JSON_OBJECT.match(data):
        return [data]
    try:
        return [document for document in _converted(yaml.parse(data, _LOADER)) if document.startswith(b"{")]
    except yaml.MarkedYAMLError as error:
        # The parser's excerpt is left out, because it could contain a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise ConfigError(f"{origin}: line {line}: not valid YAML: {error.problem}; save `{EXPORT}`") from None
    except yaml.YAMLError:
        raise ConfigError(f"{origin}: is not text in UTF-8; save kubectl's output as it is") from None
    except ValueError as error:
        raise ConfigError(f"{origin}: is not the output of `{EXPORT}`: {error}") from None


def _converted(events: Iterator[Any]) -> Iterator[bytes]:
    """Writes JSON straight from the parser's events. Building the YAML's objects takes 25 times the file's size."""
    out = bytearray()
    outer: list[tuple[bool, int]] = []
    in_mapping, written = False, 0  # of the innermost collection; keys and values both count
    top_keys: set[str] = set()
    for event in events:
        kind = type(event)
        if kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            out += b"}" if in_mapping else b"]"
            in_mapping, written = outer.pop()
        elif kind is yaml.ScalarEvent or kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            is_key = in_mapping and written % 2 == 0
            if written:
                out += b":" if in_mapping and not is_key else b","
            written += 1
            if kind is yaml.ScalarEvent:
                out += _scalar(event.value, typed=event.implicit[0] and not is_key)
                if is_key and len(outer) == 1:
                    if event.value in top_keys:
                        raise ValueError(f"line {event.start_mark.line + 1} starts a second object; {SEPARATE_FILES}")
                    top_keys.add(event.value)
                continue
            if is_key:
                raise ValueError(f"line {event.start_mark.line + 1} has a key that is not text")
            if len(outer) >= _MAX_DEPTH:
                raise ValueError(f"it is nested deeper than the limit of {_MAX_DEPTH}")
            outer.append((in_mapping, written))
            in_mapping, written = kind is yaml.MappingStartEvent, 0
            out += b"{" if in_mapping else b"["
        elif kind is yaml.AliasEvent:
            raise ValueError("it has a YAML alias, which kubectl never writes")
        elif kind is yaml.DocumentEndEvent:
            yield bytes(out)
            out, written, top_keys = bytearray(), 0, set()


def _scalar(text: str, *, typed: bool) -> bytes:
    if typed and text in _WORDS:
        return _WORDS[text]
    return text.encode() if typed and _NUMBER.fullmatch(text) else msgspec.json.encode(text)
