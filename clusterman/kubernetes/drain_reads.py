"""Whether a drain has anything to wait for. These lists are read only during drains, which share each result."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, Final, Generic, TypeVar

import msgspec

from clusterman.core.departures import LoadBalancers
from clusterman.core.selectors import selector_of
from clusterman.kubernetes import decoding, wire
from clusterman.kubernetes.api import Api, ApiError, Page

logger = logging.getLogger(__name__)

_T = TypeVar("_T")
_OTHER_BALANCERS: Final = ("/apis/networking.k8s.io/v1/ingresses", "/apis/elbv2.k8s.aws/v1beta1/targetgroupbindings")
_BALANCERS_SECONDS: Final = 30
_ATTACHMENTS_SECONDS: Final = 2


class _ServiceSpec(wire.Wire):
    type: str = ""
    external_traffic_policy: str = ""
    selector: dict[str, str] | None = None


class _Service(wire.Object):
    spec: _ServiceSpec = msgspec.field(default_factory=_ServiceSpec)


class _AttachmentSpec(wire.Wire):
    node_name: str = ""


class _Attachment(wire.Wire):
    spec: _AttachmentSpec = msgspec.field(default_factory=_AttachmentSpec)


class _Recent(Generic[_T]):
    def __init__(self, read: Callable[[], _T], seconds: float) -> None:
        self._read, self._seconds, self._lock = read, seconds, threading.Lock()
        self._read_at = -math.inf

    def __call__(self) -> _T:
        with self._lock:
            if time.monotonic() - self._read_at > self._seconds:
                self._value, self._read_at = self._read(), time.monotonic()
            return self._value


class DrainReads:
    def __init__(self, api: Api) -> None:
        self._api, self._warned = api, False
        self.load_balancers = _Recent(self._load_balancers, _BALANCERS_SECONDS)
        self.attachments = _Recent(self._attachments, _ATTACHMENTS_SECONDS)

    def _load_balancers(self) -> LoadBalancers:
        specs: list[tuple[str, _ServiceSpec]] = []
        try:
            services = decoding.items(self._api, "/api/v1/services", _Service)
            specs = [(each.metadata.namespace, each.spec) for each in services if isinstance(each, _Service)]
            found = len(specs) < len(services) or any(spec.type == "LoadBalancer" for _, spec in specs)
            found = found or any(map(self._has_any, _OTHER_BALANCERS))
        except ApiError as error:
            found = True
            if not self._warned:
                logger.warning("drains wait for load balancers, because it is unknown whether there are any: %s", error)
                self._warned = True
        local = (
            (namespace, selector_of(spec.selector))
            for namespace, spec in specs
            if spec.external_traffic_policy == "Local" and spec.selector
        )
        return LoadBalancers(found, tuple(local))

    def _has_any(self, path: str) -> bool:
        try:
            return bool(self._api.get(path, Page[Any], {"limit": 1}).items)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return False

    def _attachments(self) -> Counter[str]:
        """By node. Empty if they cannot be listed, which leaves the node's own status to go by."""
        try:
            listed = decoding.items(self._api, "/apis/storage.k8s.io/v1/volumeattachments", _Attachment)
        except ApiError:
            return Counter()
        return Counter(each.spec.node_name for each in listed if isinstance(each, _Attachment))
