"""One listing of the cluster, for a command that looks at several pools."""

import threading

from clusterman.kubernetes.api import Api, ApiError
from clusterman.kubernetes.mirror import AnyMirror
from clusterman.kubernetes.scheduler import KubernetesScheduler


class ListedOnceScheduler(KubernetesScheduler):
    """Lists each kind of object when it is first needed, and keeps the result, even a failure."""

    def __init__(self, api: Api, safe_to_evict: tuple[str, ...]) -> None:
        super().__init__(api, safe_to_evict)
        self._listing = threading.Lock()
        self._problems: dict[AnyMirror, str | None] = {}

    def _refresh(self, mirror: AnyMirror) -> str | None:
        with self._listing:
            if mirror not in self._problems:
                try:
                    self._problems[mirror] = super()._refresh(mirror)
                except ApiError as error:
                    self._problems[mirror] = str(error)
        if problem := self._problems[mirror]:
            raise ApiError(0, problem)
        return None

    def _refresh_extras(self, mirrors: list[AnyMirror]) -> list[str | None]:
        with self._listing:
            if unread := [mirror for mirror in mirrors if mirror not in self._problems]:
                self._problems.update(zip(unread, super()._refresh_extras(unread), strict=True))
        return [self._problems[mirror] for mirror in mirrors]
