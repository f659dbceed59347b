"""A local copy of one kind of object."""

import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, Generic, TypeVar

from clusterman.core.wording import some
from clusterman.kubernetes import decoding, wire
from clusterman.kubernetes.api import Api, ApiError
from clusterman.kubernetes.decoding import DECODE_ERRORS, Unreadable

_Raw = TypeVar("_Raw", bound=wire.Object)
_Kept = TypeVar("_Kept")
_LISTING_ATTEMPTS = 3


def key_of(meta: wire.Meta) -> str:
    return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name


def converted(raw: _Raw | Unreadable, convert: Callable[[_Raw], _Kept]) -> _Kept | Unreadable:
    try:
        return raw if isinstance(raw, Unreadable) else convert(raw)
    except DECODE_ERRORS as error:
        return Unreadable(raw.metadata, str(error))


class Mirror(Generic[_Raw, _Kept]):
    """`items` changes only under `lock`, and `on_change` is called under it with each old and new value."""

    def __init__(
        self,
        api: Api,
        path: str,
        kind: type[_Raw],
        convert: Callable[[_Raw], _Kept | None],
        lock: threading.Lock,
        on_change: Callable[[str, _Kept | None, _Kept | None], None] = lambda key, old, new: None,
        query: Mapping[str, str] | None = None,
    ) -> None:
        self.api, self.path, self.kind, self.query = api, path, kind, query or {}
        self._convert, self._lock, self._on_change = convert, lock, on_change
        self.items: dict[str, _Kept] = {}
        self.unreadable: dict[str, str] = {}  # the problem with each. `items` keeps its last known state
        self.version = ""

    @property
    def resource(self) -> str:
        return self.path.rpartition("/")[2]

    def doubt(self) -> str | None:
        with self._lock:
            keys = sorted(self.unreadable)
            if not keys:
                return None
            names = some([key or "an object with no name" for key in keys])
            return f"{names} in {self.resource} cannot be read: {self.unreadable[keys[0]]:.200}"

    def relist(self) -> None:
        """Changes nothing unless every page arrives."""
        for attempts_left in reversed(range(_LISTING_ATTEMPTS)):
            try:
                self._replace(*self._list())
                return
            except ApiError as error:
                if error.status != HTTPStatus.GONE or not attempts_left:
                    raise

    def clear(self) -> None:
        self._replace({}, {}, "")

    def update(self, raw: _Raw, *, deleted: bool) -> None:
        """Raises ApiError if the object cannot be read."""
        value = None if deleted else self._converted(raw)
        if isinstance(value, Unreadable):
            raise ApiError(0, f"{key_of(raw.metadata)} in {self.path} cannot be read: {value.problem}")
        with self._lock:
            self.put(key_of(raw.metadata), value)

    def receive(self, raw: _Raw | Unreadable, *, deleted: bool) -> None:
        """Takes in a watch event."""
        key, value = key_of(raw.metadata), None if deleted else self._converted(raw)
        with self._lock:
            if isinstance(value, Unreadable):
                self.unreadable[key] = value.problem
            else:
                self.unreadable.pop(key, None)
                self.put(key, value)

    def _list(self) -> tuple[dict[str, _Kept], dict[str, str], str]:
        listed, unreadable, version = {}, {}, ""
        for page in decoding.pages(self.api, self.path, self.kind, self.query):
            version = page.metadata.version
            for raw in page.items or ():
                key, value = key_of(raw.metadata), self._converted(raw)
                if isinstance(value, Unreadable):
                    unreadable[key] = value.problem
                elif value is not None:
                    # Reuse unchanged objects, so that a second listing does not double the memory use.
                    known = self.items.get(key)
                    listed[key] = known if known is not None and known == value else value
        return listed, unreadable, version

    def _replace(self, listed: dict[str, _Kept], unreadable: dict[str, str], version: str) -> None:
        with self._lock:
            for key in self.items.keys() - listed.keys() - unreadable.keys():
                self.put(key, None)
            for key, value in listed.items():
                self.put(key, value)
            self.unreadable, self.version = unreadable, version

    def _converted(self, raw: _Raw | Unreadable) -> _Kept | Unreadable | None:
        return converted(raw, self._convert)

    def put(self, key: str, value: _Kept | None) -> None:
        """Call it under the lock."""
        old = self.items.get(key)
        if old is value or old == value:
            return
        if value is None:
            del self.items[key]
        else:
            self.items[key] = value
        self._on_change(key, old, value)


AnyMirror = Mirror[Any, Any]
