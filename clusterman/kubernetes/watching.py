"""Lists each kind of object once, then watches it for changes."""

import logging
import threading
import time
from http import HTTPStatus
from typing import Final

import msgspec

from clusterman.core.record import PoolId
from clusterman.core.wording import duration
from clusterman.kubernetes import wire
from clusterman.kubernetes.api import Api, ApiError, Status
from clusterman.kubernetes.cache import AnyMirror
from clusterman.kubernetes.objects import SAFE_TO_EVICT
from clusterman.kubernetes.scheduler import KubernetesScheduler

logger = logging.getLogger(__name__)

# Bookmarks are not guaranteed, but a healthy server closes a watch at its timeout. Short watches therefore show
# whether a quiet connection is still alive.
WATCH_SECONDS: Final = 10
_LONGEST_RETRY_SECONDS: Final = 15
_GIVE_UP_SECONDS: Final = 300
_RECHECK_SECONDS: Final = 300


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Watcher:
    def __init__(self, mirror: AnyMirror, stopping: threading.Event, seconds: float = WATCH_SECONDS) -> None:
        self._mirror, self._stopping, self._seconds = mirror, stopping, seconds
        self._decode_event = msgspec.json.Decoder(_Event).decode
        self._decode_object = msgspec.json.Decoder(mirror.kind).decode
        self._confirmed_at = time.monotonic()
        self._problem: str | None = None
        self.thread = threading.Thread(target=self._run, name=f"clusterman-watch{mirror.path}", daemon=True)

    @property
    def silent_for(self) -> float:
        return time.monotonic() - self._confirmed_at

    def doubt(self) -> str | None:
        problem = self._problem or (
            "the server has stopped responding" if self.silent_for > 1.5 * self._seconds else None
        )
        what = self._mirror.path.rpartition("/")[2]
        return problem and f"the watch on {what} was last known good {duration(self.silent_for)} ago: {problem}"

    def take(self, line: bytes) -> None:
        event = self._decode_event(line)
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Status)
            raise ApiError(status.code, status.message)
        if event.type == "BOOKMARK":
            raw = msgspec.json.decode(event.object, type=wire.Object)
        else:
            raw = self._decode_object(event.object)
            self._mirror.update(raw, deleted=event.type == "DELETED")
        self._mirror.version = raw.metadata.resource_version
        self._confirmed_at = time.monotonic()

    def _run(self) -> None:
        failures = 0
        while not self._stopping.is_set():
            try:
                if self._problem:
                    self._mirror.relist()
                    self._confirmed_at, self._problem = time.monotonic(), None
                self._watch()
                failures = 0
            except Exception as error:  # if this thread died, the cache would go stale without notice
                self._problem = str(error) or type(error).__name__
                expired = isinstance(error, ApiError) and error.status == HTTPStatus.GONE
                if not failures and not self._stopping.is_set():
                    logger.log(logging.DEBUG if expired else logging.WARNING, "listing again: %s", self.doubt())
                self._stopping.wait(min(2**failures - 1, _LONGEST_RETRY_SECONDS))
                failures = min(failures + 1, 10)

    def _watch(self) -> None:
        mirror, began = self._mirror, time.monotonic()
        query = {
            **mirror.query,
            "watch": "true",
            "resourceVersion": mirror.version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": max(int(self._seconds), 1),
        }
        with mirror.api.open("GET", mirror.path, query, timeout=1.5 * self._seconds) as response:
            partial = b""
            for chunk in response.stream(1 << 16):
                *lines, partial = (partial + chunk).split(b"\n")
                for line in filter(bytes.strip, lines):
                    self.take(line)
                if self._stopping.is_set():
                    return
        self._confirmed_at = time.monotonic()
        # Do not flood a proxy that closes every watch immediately.
        self._stopping.wait(max(began + self._seconds / 10 - time.monotonic(), 0))


class WatchingScheduler(KubernetesScheduler):
    def __init__(
        self,
        api: Api,
        safe_to_evict: tuple[str, ...] = SAFE_TO_EVICT,
        seconds: float = WATCH_SECONDS,
        migrating: PoolId | None = None,
    ) -> None:
        super().__init__(api, safe_to_evict, migrating)
        self._starting = threading.Lock()
        self._seconds = seconds
        self._stopping = threading.Event()
        self._watchers: dict[str, Watcher] = {}
        self._absent: dict[str, tuple[float, ApiError]] = {}

    def close(self) -> None:
        """Each watcher stops after its current request. They only read, so there is no need to wait for them."""
        self._stopping.set()

    def _refresh(self, mirror: AnyMirror) -> str | None:
        with self._starting:
            watcher = self._watchers.get(mirror.path)
            if watcher is None:
                self._first_listing(mirror)
                watcher = self._watchers[mirror.path] = Watcher(mirror, self._stopping, self._seconds)
                watcher.thread.start()
        doubt = watcher.doubt()
        if doubt and mirror in (self.cache.topologies, self.cache.migrations) and not mirror.items:
            return None
        if doubt and watcher.silent_for > _GIVE_UP_SECONDS:
            raise ApiError(0, doubt)
        return doubt

    def _first_listing(self, mirror: AnyMirror) -> None:
        if (absent := self._absent.get(mirror.path)) and time.monotonic() - absent[0] < _RECHECK_SECONDS:
            raise ApiError(absent[1].status, str(absent[1]))
        try:
            mirror.relist()
        except ApiError as error:
            if self.cache.is_undefined(mirror, error.status):
                self._absent[mirror.path] = time.monotonic(), error
            raise
