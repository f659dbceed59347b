"""Instance refreshes. They need one call for each group, so they are read only before a removal, or after drift."""

import contextlib
import logging
import math
from collections.abc import Callable, Sequence
from typing import Final

from clusterman.aws.reads import Reads
from clusterman.aws.session import AWS_ERRORS, Session, is_unimplemented
from clusterman.errors import ObservationError

logger = logging.getLogger(__name__)

_FINISHED: Final = ("Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful")
_REMEMBER_SECONDS: Final = 300
_WATCH_SECONDS: Final = 60
_MOST_WATCHED: Final = 2  # in one cycle


class Refreshes:
    def __init__(self, session: Session, reads: Reads, elapsed: Callable[[], float]) -> None:
        self._session, self._reads, self._elapsed = session, reads, elapsed
        self._seen_running: dict[str, float] = {}
        self._watched_at: dict[str, float] = {}
        self._supported = True

    def remembered(self, name: str) -> str | None:
        """Returns why the group must not shrink, if a recent `read` found a refresh. Makes no call."""
        seen = self._seen_running.get(name)
        return _blocker(name) if seen is not None and self._elapsed() - seen < _REMEMBER_SECONDS else None

    def watch(self, names: Sequence[str]) -> None:
        """Reads a few of these groups in turn, for `remembered`. A failure is ignored, as a removal reads again."""
        now = self._elapsed()
        due = sorted((self._watched_at.get(name, -math.inf), name) for name in names)
        for name in [name for time, name in due if now - time >= _WATCH_SECONDS][:_MOST_WATCHED]:
            self._watched_at[name] = now
            with contextlib.suppress(ObservationError):
                self.read(name)

    def read(self, name: str) -> str | None:
        """Returns why the group must not shrink, or raises ObservationError."""
        if self._supported and self._reads.run("read the instance refreshes", lambda: self._is_running(name)):
            self._seen_running[name] = self._elapsed()
            return _blocker(name)
        self._seen_running.pop(name, None)
        return None

    def _is_running(self, name: str) -> bool:
        client = self._session.client("autoscaling")
        try:
            refreshes = client.describe_instance_refreshes(AutoScalingGroupName=name, MaxRecords=5)["InstanceRefreshes"]
        except AWS_ERRORS as error:
            if not is_unimplemented(error, client.meta.endpoint_url):
                raise
            logger.info("%s does not implement instance refreshes, so none is assumed", client.meta.endpoint_url)
            self._supported = False
            return False
        return any(refresh.get("Status") not in _FINISHED for refresh in refreshes)


def _blocker(name: str) -> str:
    return f"an instance refresh is running in {name}"
