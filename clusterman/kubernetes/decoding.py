"""Decodes objects one at a time, so that one that cannot be read does not hide the others."""

from collections.abc import Iterator, Mapping
from typing import Any, Final, TypeVar

import msgspec

from clusterman.kubernetes import wire
from clusterman.kubernetes.api import Api, Page

_T = TypeVar("_T")
DECODE_ERRORS: Final = (msgspec.DecodeError, ValueError, OverflowError, RecursionError)


class Unreadable(msgspec.Struct):
    """`metadata` has whichever of the name, namespace, uid and resource version could be read."""

    metadata: wire.Meta
    problem: str


class _Identity(msgspec.Struct, rename="camel"):
    name: Any = None
    namespace: Any = None
    uid: Any = None
    resource_version: Any = None


class _Identified(msgspec.Struct):
    metadata: _Identity


def decode(data: bytes | msgspec.Raw, kind: type[_T]) -> _T | Unreadable:
    try:
        return msgspec.json.decode(data, type=kind)
    except DECODE_ERRORS as error:
        try:
            fields = msgspec.structs.asdict(msgspec.json.decode(data, type=_Identified).metadata)
        except DECODE_ERRORS:
            fields = {}
        strings: dict[str, Any] = {name: value for name, value in fields.items() if isinstance(value, str)}
        return Unreadable(wire.Meta(**strings), str(error))


def pages(
    api: Api, path: str, kind: type[_T], query: Mapping[str, Any] | None = None
) -> Iterator[Page[_T | Unreadable]]:
    """Raises ApiError 410 if the listing takes so long that it must be restarted."""

    def decode_page(data: bytes) -> Page[_T | Unreadable]:
        try:
            return msgspec.json.decode(data, type=Page[kind])  # type: ignore[valid-type]
        except DECODE_ERRORS:
            # This reads the page twice more, so it is not done unless it is needed.
            page = msgspec.json.decode(data, type=Page[msgspec.Raw])
            return Page(page.metadata, [decode(item, kind) for item in page.items or ()])

    return api.pages(path, decode_page, query)


def items(api: Api, path: str, kind: type[_T], query: Mapping[str, Any] | None = None) -> list[_T | Unreadable]:
    return [item for page in pages(api, path, kind, query) for item in page.items or ()]
