"""A local copy of one kind of object."""

import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Generic, TypeVar

from clusterman.kubernetes import wire
from clusterman.kubernetes.api import Api, ApiError

_Raw = TypeVar("_Raw", bound=wire.Object)
_Kept = TypeVar("_Kept")
_LISTING_ATTEMPTS = 3


def key_of(meta: wire.Meta) -> str:
    return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name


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
        self.version = ""

    def relist(self) -> None:
        """Changes nothing unless every page arrives."""
        for attempts_left in reversed(range(_LISTING_ATTEMPTS)):
            try:
                listed, version = self._list()
                break
            except ApiError as error:
                if error.status != HTTPStatus.GONE or not attempts_left:
                    raise
        with self._lock:
            for key in self.items.keys() - listed.keys():
                self._set(key, None)
            for key, value in listed.items():
                self._set(key, value)
            self.version = version

    def update(self, raw: _Raw, *, deleted: bool) -> None:
        value = None if deleted else self._converted(raw)
        with self._lock:
            self._set(key_of(raw.metadata), value)

    def _list(self) -> tuple[dict[str, _Kept], str]:
        listed, version = {}, ""
        for page in self.api.pages(self.path, self.kind, self.query):
            version = page.metadata.version
            for raw in page.items or ():
                if (value := self._converted(raw)) is not None:
                    key = key_of(raw.metadata)
                    # Reuse unchanged objects, so that a second listing does not double the memory use.
                    known = self.items.get(key)
                    listed[key] = known if known is not None and known == value else value
        return listed, version

    def _converted(self, raw: _Raw) -> _Kept | None:
        try:
            return self._convert(raw)
        except ValueError as error:
            raise ApiError(0, f"{key_of(raw.metadata)} in {self.path} cannot be read: {error}") from error

    def _set(self, key: str, value: _Kept | None) -> None:
        old = self.items.get(key)
        if old is value or old == value:
            return
        if value is None:
            del self.items[key]
        else:
            self.items[key] = value
        self._on_change(key, old, value)
