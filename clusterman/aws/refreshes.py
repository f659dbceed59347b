"""Instance refreshes. They need one call for each group and only block removals, so only a removal reads them."""

import logging
from collections.abc import Callable
from typing import Final

from clusterman.aws.reads import Reads
from clusterman.aws.session import AWS_ERRORS, Session, is_unimplemented

logger = logging.getLogger(__name__)

_FINISHED: Final = ("Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful")
_REMEMBER_SECONDS: Final = 300


class Refreshes:
    def __init__(self, session: Session, reads: Reads, elapsed: Callable[[], float]) -> None:
        self._session, self._reads, self._elapsed = session, reads, elapsed
        self._seen_running: dict[str, float] = {}
        self._supported = True

    def remembered(self, name: str) -> str | None:
        """Returns why the group must not shrink, if a recent `read` found a refresh. Makes no call."""
        seen = self._seen_running.get(name)
        return _blocker(name) if seen is not None and self._elapsed() - seen < _REMEMBER_SECONDS else None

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
