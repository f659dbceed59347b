"""List once, then follow the changes."""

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

# Bookmarks are not guaranteed, but a live server ends a watch when asked to. So short watches tell quiet from dead.
WATCH_SECONDS: Final = 10
_LONGEST_RETRY_SECONDS: Final = 15
_GIVE_UP_SECONDS: Final = 300
_LOOK_AGAIN_SECONDS: Final = 300


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Watcher:
    def __init__(self, mirror: AnyMirror, stopping: threading.Event, seconds: float = WATCH_SECONDS) -> None:
        self._mirror, self._stopping, self._seconds = mirror, stopping, seconds
        self._decode_event = msgspec.json.Decoder(_Event).decode
        self._decode_object = msgspec.json.Decoder(mirror.kind).decode
        self._heard_at = time.monotonic()
        self._trouble: str | None = None
        self.thread = threading.Thread(target=self._run, name=f"clusterman-watch{mirror.path}", daemon=True)

    @property
    def silent_for(self) -> float:
        return time.monotonic() - self._heard_at

    def doubt(self) -> str | None:
        trouble = self._trouble or ("it has gone silent" if self.silent_for > 1.5 * self._seconds else None)
        what = self._mirror.path.rpartition("/")[2]
        return trouble and f"the watch on {what} was last known good {duration(self.silent_for)} ago: {trouble}"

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
        self._heard_at = time.monotonic()

    def _run(self) -> None:
        failures = 0
        while not self._stopping.is_set():
            try:
                if self._trouble:
                    self._mirror.relist()
                    self._heard_at, self._trouble = time.monotonic(), None
                self._watch()
                failures = 0
            except Exception as error:  # whatever went wrong, this thread's death would freeze the view unnoticed
                self._trouble = str(error) or type(error).__name__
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
        self._heard_at = time.monotonic()
        # A proxy that ends every watch at once must not turn this into a flood.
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
        """Each watcher ends with its current request. They only read, so nothing waits for them."""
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
        if (absent := self._absent.get(mirror.path)) and time.monotonic() - absent[0] < _LOOK_AGAIN_SECONDS:
            raise ApiError(absent[1].status, str(absent[1]))
        try:
            mirror.relist()
        except ApiError as error:
            if self.cache.may_lack(mirror, error.status):
                self._absent[mirror.path] = time.monotonic(), error
            raise
