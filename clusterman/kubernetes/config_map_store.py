"""A pool's state in a ConfigMap, where every replica, and anyone with a kubeconfig, can read it."""

import base64
import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from typing import Final, TypeVar

import msgspec

from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Point, Sample
from clusterman.core.record import Record
from clusterman.core.snapshot import Offset, Pause, in_force
from clusterman.core.stored import pack, pack_record, unpack
from clusterman.errors import StorageError
from clusterman.kubernetes import wire
from clusterman.kubernetes.api import Api, ApiError
from clusterman.ports import Store

_T = TypeVar("_T")
_VERSION: Final = "1"
_TIMEOUT_SECONDS: Final = 3
# A cycle reads the pause, the offset and the memory. Reusing the response costs one request, or one timeout.
_REUSE_SECONDS: Final = 0.2


class _ConfigMap(msgspec.Struct, rename="camel"):
    metadata: wire.Meta  # required, so that another service's `{}` is not mistaken for an empty store
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}


class ConfigMapStore:
    """The pause and the offset are plain JSON, so that people can read them. History is kept in another store."""

    def __init__(
        self, api: Api, namespace: str, name: str, history: Store, leading: Callable[[], bool] = lambda: True
    ) -> None:
        self._leading = leading
        self._api, self._name, self._history = api, name, history
        self._where = f"{namespace}/{name}"
        self._collection = f"/api/v1/namespaces/{namespace}/configmaps"
        self._last: tuple[float, _ConfigMap | ApiError] | None = None

    def pause(self, now: float) -> Pause | None:
        return in_force(self._plain("pause", Pause), now)

    def set_pause(self, pause: Pause | None) -> None:
        self._set_plain("pause", pause)

    def offset(self, now: float) -> Offset | None:
        return in_force(self._plain("offset", Offset), now)

    def set_offset(self, offset: Offset | None) -> None:
        self._set_plain("offset", offset)

    def memory(self) -> Memory:
        return self._packed("memory", Memory) or Memory()

    def save_memory(self, memory: Memory) -> None:
        self._write({}, {"memory": pack(memory)})

    def add_record(self, record: Record) -> None:
        self._history.add_record(record)
        if not record.dry_run:
            self._write({}, {"record": pack_record(record)})

    def records(self, start: float, end: float, limit: int) -> list[Record]:
        records, latest = self._history.records(start, end, limit), self._packed("record", Record)
        if latest and start <= latest.timestamp <= end and all(r.timestamp != latest.timestamp for r in records):
            records = sorted([*records, latest], key=lambda record: record.timestamp)
        return records[max(len(records) - limit, 0) :]

    def add_samples(self, samples: Iterable[Sample]) -> None:
        self._history.add_samples(samples)

    def series(self, kind: MetricType, key: str, start: float, end: float) -> list[Point]:
        return self._history.series(kind, key, start, end)

    def metric_keys(self, kind: MetricType, prefix: str, start: float = 0, end: float = math.inf) -> list[str]:
        return self._history.metric_keys(kind, prefix, start, end)

    def _plain(self, key: str, kind: type[_T]) -> _T | None:
        with self._storage_errors():
            text = self._read().data.get(key)
            return msgspec.json.decode(text, type=kind) if text else None

    def _set_plain(self, key: str, value: msgspec.Struct | None) -> None:
        self._write({key: None if value is None else msgspec.json.encode(value).decode()}, {})

    def _packed(self, key: str, kind: type[_T]) -> _T | None:
        with self._storage_errors():
            data = self._read().binary_data.get(key)
            return unpack(data, kind) if data else None

    def _read(self) -> _ConfigMap:
        last = self._last
        if last is None or time.monotonic() - last[0] > _REUSE_SECONDS:
            found: _ConfigMap | ApiError
            try:
                found = self._api.get(f"{self._collection}/{self._name}", _ConfigMap, timeout=_TIMEOUT_SECONDS)
            except ApiError as error:
                found = _ConfigMap(wire.Meta()) if error.status == HTTPStatus.NOT_FOUND else error
            last = self._last = time.monotonic(), found
        if isinstance(last[1], ApiError):
            raise last[1]
        if (version := last[1].data.get("version", _VERSION)) != _VERSION:
            raise ValueError(f"it has format version {version:.10}, and this clusterman supports {_VERSION}; upgrade")
        return last[1]

    def _write(self, data: dict[str, str | None], binary: dict[str, bytes]) -> None:
        """Patches only its own keys, so that saving the memory cannot overwrite a pause."""
        encoded = {key: base64.b64encode(value).decode() for key, value in binary.items()}
        patch = {"data": {**data, "version": _VERSION}, "binaryData": encoded}
        with self._storage_errors():
            self._read()
            self._last = None
            if not self._leading():
                raise ValueError("another replica may be the leader by now")
            try:
                self._api.send("PATCH", f"{self._collection}/{self._name}", patch, _TIMEOUT_SECONDS)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
                self._create()
                self._api.send("PATCH", f"{self._collection}/{self._name}", patch, _TIMEOUT_SECONDS)

    def _create(self) -> None:
        try:
            self._api.send("POST", self._collection, {"metadata": {"name": self._name}}, _TIMEOUT_SECONDS)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise

    @contextlib.contextmanager
    def _storage_errors(self) -> Iterator[None]:
        try:
            yield
        except (ApiError, ValueError, msgspec.DecodeError) as error:
            raise StorageError(f"the ConfigMap {self._where} cannot be used: {error}") from error
