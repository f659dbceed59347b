"""Lists each kind of object once, then watches it for changes."""

import logging
import threading
import time
from http import HTTPStatus
from typing import Final

import msgspec

from clusterman.core.record import PoolId
from clusterman.core.wording import duration
from clusterman.kubernetes import decoding, wire
from clusterman.kubernetes.api import Api, ApiError, Status
from clusterman.kubernetes.cache import ClusterCache
from clusterman.kubernetes.markers import SAFE_TO_EVICT
from clusterman.kubernetes.mirror import AnyMirror
from clusterman.kubernetes.scheduler import KubernetesScheduler

logger = logging.getLogger(__name__)

# Bookmarks are not guaranteed, but a healthy server closes a watch at its timeout. Short watches therefore show
# whether a quiet connection is still alive.
WATCH_SECONDS: Final = 10
_LONGEST_RETRY_SECONDS: Final = 15
_GIVE_UP_SECONDS: Final = 300
_RECHECK_SECONDS: Final = 300
# If no watch has worked for this long, as behind a proxy that buffers them, listing keeps the pool growing.
_RELIST_SECONDS: Final = 120
_FIRST_LISTING_WAIT_SECONDS: Final = 5


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Watcher:
    """Lists, unless the mirror has been listed. After that it resumes each watch, and lists again only if it cannot."""

    def __init__(
        self, mirror: AnyMirror, cache: ClusterCache, stopping: threading.Event, seconds: float = WATCH_SECONDS
    ) -> None:
        self._mirror, self._cache, self._stopping, self._seconds = mirror, cache, stopping, seconds
        self._decode_event = msgspec.json.Decoder(_Event).decode
        self._confirmed_at = self._started_at = time.monotonic()
        self._must_list, self._undefined = not mirror.version, False
        self._problem = "it has not been listed yet" if self._must_list else None
        self._tried = threading.Event()
        threading.Thread(target=self._run, name=f"clusterman-watch{mirror.path}", daemon=True).start()

    @property
    def silent_for(self) -> float:
        return time.monotonic() - self._confirmed_at

    def wait_for_first_listing(self) -> None:
        self._tried.wait(max(self._started_at + _FIRST_LISTING_WAIT_SECONDS - time.monotonic(), 0))

    def doubt(self) -> str | None:
        if self._undefined:
            return None
        problem, what = self._problem, self._mirror.resource
        if problem and not self._mirror.version:
            return f"{what} cannot be read: {problem}"
        problem = problem or ("the server has stopped responding" if self.silent_for > 1.5 * self._seconds else None)
        return problem and f"the watch on {what} was last known good {duration(self.silent_for)} ago: {problem}"

    def _take(self, line: bytes) -> None:
        event = self._decode_event(line)
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Status)
            raise ApiError(status.code, status.message)
        raw: wire.Object | decoding.Unreadable
        if event.type == "BOOKMARK":
            raw = msgspec.json.decode(event.object, type=wire.Object)
        else:
            raw = decoding.decode(event.object, self._mirror.kind)
            if not raw.metadata.name:
                raise ValueError("an event does not name its object")
            self._mirror.receive(raw, deleted=event.type == "DELETED")
        self._mirror.version = raw.metadata.resource_version or self._mirror.version
        self._confirmed_at = time.monotonic()

    def _run(self) -> None:
        failures = 0
        while not self._stopping.is_set():
            try:
                if self._must_list:
                    self._mirror.relist()
                    self._confirmed_at, self._problem = time.monotonic(), None
                    self._must_list = self._undefined = False
                self._tried.set()
                self._watch()
                failures = 0
            except Exception as error:  # if this thread died, the cache would go stale without notice
                self._stopping.wait(self._failed(error, failures))
                failures = min(failures + 1, 10)

    def _failed(self, error: Exception, failures: int) -> float:
        """Returns the seconds to wait before the next attempt."""
        status = error.status if isinstance(error, ApiError) else 0
        self._problem, self._undefined = (
            str(error) or type(error).__name__,
            self._cache.is_undefined(self._mirror, status),
        )
        self._must_list |= self._undefined or _cannot_resume(error) or self.silent_for > _RELIST_SECONDS
        if self._undefined:
            self._mirror.clear()
        elif not failures and not self._stopping.is_set():
            level = logging.DEBUG if status == HTTPStatus.GONE else logging.WARNING
            logger.log(level, "%s: %s", "listing again" if self._must_list else "resuming", self.doubt())
        self._tried.set()
        return _RECHECK_SECONDS if self._undefined else min(2.0**failures - 1, _LONGEST_RETRY_SECONDS)

    def _watch(self) -> None:
        mirror, began = self._mirror, time.monotonic()
        query = {
            **mirror.query,
            "watch": "true",
            "resourceVersion": mirror.version,
            "allowWatchBookmarks": "true",
            # After a problem, a watch that runs to its end shows that we have caught up. A short one shows it sooner.
            "timeoutSeconds": 1 if self._problem else max(int(self._seconds), 1),
        }
        with mirror.api.open("GET", mirror.path, query, timeout=1.5 * self._seconds) as response:
            partial = b""
            for chunk in response.stream(1 << 16):
                *lines, partial = (partial + chunk).split(b"\n")
                for line in filter(bytes.strip, lines):
                    self._take(line)
                if self._stopping.is_set():
                    return
        if partial.strip():
            raise ApiError(0, "the connection closed in the middle of an event")
        self._confirmed_at, self._problem = time.monotonic(), None
        # Do not flood a proxy that closes every watch immediately.
        self._stopping.wait(max(began + self._seconds / 10 - time.monotonic(), 0))


def _cannot_resume(error: Exception) -> bool:
    if not isinstance(error, ApiError):
        return True  # a resumed watch would send the same garbled event again
    # A version is too large after etcd is restored from a backup.
    refused = (HTTPStatus.GONE, HTTPStatus.FORBIDDEN, HTTPStatus.METHOD_NOT_ALLOWED)
    return error.status in refused or "Too large resource version" in str(error)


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

    def close(self) -> None:
        """Each watcher stops after its current request. They only read, so there is no need to wait for them."""
        self._stopping.set()

    def _refresh(self, mirror: AnyMirror) -> str | None:
        watcher = self._watcher(mirror, list_first=True)
        doubt = watcher.doubt()
        if doubt and watcher.silent_for > _GIVE_UP_SECONDS:
            raise ApiError(0, doubt)
        return doubt

    def _refresh_extras(self, mirrors: list[AnyMirror]) -> list[str | None]:
        """Their watchers list them, so a request that fails or hangs delays only the first cycle, and briefly."""
        watchers = [self._watcher(mirror, list_first=False) for mirror in mirrors]
        for watcher in watchers:
            watcher.wait_for_first_listing()
        return [watcher.doubt() for watcher in watchers]

    def _watcher(self, mirror: AnyMirror, *, list_first: bool) -> Watcher:
        with self._starting:
            if mirror.path not in self._watchers:
                if list_first:
                    mirror.relist()
                self._watchers[mirror.path] = Watcher(mirror, self.cache, self._stopping, self._seconds)
            return self._watchers[mirror.path]
