"""Leader election on a Lease.

Clocks are never compared across machines. A lease has expired once we have seen it unchanged for its whole duration.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, Final

from clusterman.errors import ClustermanError
from clusterman.kubernetes.api import Api, ApiError

logger = logging.getLogger(__name__)

LEASE_SECONDS: Final = 15
# Many of these are renewed by one process. A replica that wins their parent does not wait for them to expire.
CHILD_LEASE_SECONDS: Final = 60


class LeaseElector:
    def __init__(
        self,
        api: Api,
        namespace: str,
        name: str,
        identity: str,
        seconds: float = LEASE_SECONDS,
        *,
        parent: "LeaseElector | None" = None,
    ) -> None:
        """With a `parent`, it competes and leads only while that one leads.

        Replicas that run several pools share one parent Lease, so that they never split the pools between them.
        """
        self._parent = parent
        self._previous_holder: str | None = None
        self._api, self._name, self._identity, self._seconds = api, name, identity, seconds
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._timeout = min(seconds, LEASE_SECONDS) / 5
        self._on_change: Callable[[], None] = lambda: None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="clusterman-lease", daemon=True)
        self._renewed_at = self._leading_since = float("-inf")
        self._seen: tuple[object, float] = None, 0.0
        self.holder: str | None = None
        self.problem: str | None = None if parent else "the Lease has not been read yet"

    @property
    def leading(self) -> bool:
        """Becomes False a third of a lease before another replica may take over, even if renewal is stuck."""
        if self._parent and not (self._parent.leading and self._renewed_at >= self._parent._leading_since):
            return False
        return time.monotonic() - self._renewed_at < self._seconds * 2 / 3

    @property
    def held_by_another(self) -> bool:
        return self.holder not in (None, self._identity)

    @property
    def _may_compete(self) -> bool:
        return self._parent is None or self._parent.leading

    def start(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._thread.start()

    def close(self) -> None:
        """Releases the lease, so that a standby need not wait for it to expire."""
        self._stopping.set()
        self._thread.join(self._timeout)
        was_leading, self._renewed_at = self.leading, float("-inf")
        if was_leading:
            with contextlib.suppress(ClustermanError):
                lease = self._read()
                if lease and lease.get("spec", {}).get("holderIdentity") == self._identity:
                    self._write(lease, {**lease["spec"], "holderIdentity": ""})

    def _run(self) -> None:
        while True:
            was_leading = self.leading
            try:
                if self._may_compete:
                    self._acquire_or_renew()
                else:
                    self._renewed_at, self.holder = float("-inf"), None
                self.problem = None
            except ClustermanError as error:
                lost_a_race = isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT
                if not lost_a_race:
                    if self.problem != str(error):
                        logger.warning("leader election: %s", error)
                    self.problem = str(error)
            if self.leading != was_leading:
                self._on_change()
            if self._stopping.wait(self._seconds * 2 / 15 if self.leading else self._timeout / 3):
                return

    def _acquire_or_renew(self) -> None:
        began = time.monotonic()
        lease = self._read()
        spec = (lease or {}).get("spec", {})
        if spec != self._seen[0]:
            self._seen = spec, time.monotonic()
        self.holder = spec.get("holderIdentity") or None
        if self.held_by_another:
            self._renewed_at = float("-inf")
            # A process that has lost the parent Lease has stopped acting, so its other Leases need not expire.
            deposed = self._parent is not None and self.holder == self._parent._previous_holder
            if not deposed and time.monotonic() - self._seen[1] < spec.get("leaseDurationSeconds", self._seconds):
                return
            self._previous_holder = self.holder
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        ours = {
            **spec,
            "holderIdentity": self._identity,
            "renewTime": now,
            "leaseDurationSeconds": round(self._seconds),
        }
        if self.holder != self._identity:
            ours |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        self._write(lease, ours)
        if not self._stopping.is_set():
            self._leading_since = self._leading_since if self.leading else began
            self._renewed_at, self.holder = began, self._identity

    def _read(self) -> dict[str, Any] | None:
        try:
            return self._api.get(f"{self._collection}/{self._name}", dict[str, Any], timeout=self._timeout, retry=False)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def _write(self, lease: dict[str, Any] | None, spec: dict[str, Any]) -> None:
        """Fails with 409 if the lease has been created or changed since it was read."""
        if lease is None:
            self._api.send("POST", self._collection, {"metadata": {"name": self._name}, "spec": spec}, self._timeout)
        else:
            self._api.send("PUT", f"{self._collection}/{self._name}", {**lease, "spec": spec}, self._timeout)
