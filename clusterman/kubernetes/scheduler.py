"""Reads the cluster, and makes the changes that a drain needs."""

import contextlib
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any, Final
from urllib.parse import quote

from msgspec import structs

from clusterman.core.groups import Instance
from clusterman.core.matching import NodeFinder
from clusterman.core.nodes import DRAIN_TAINT, INTERRUPTED_TAINT, Cluster, Node
from clusterman.core.pods import Pod
from clusterman.core.record import PoolId
from clusterman.errors import ActionError, ClustermanError, ObservationError
from clusterman.kubernetes import wire
from clusterman.kubernetes.api import Api, ApiError
from clusterman.kubernetes.cache import NODES, PODS, AnyMirror, ClusterCache
from clusterman.kubernetes.objects import SAFE_TO_EVICT, Placed, to_node, to_pod

_Taints = list[dict[str, Any]]
_PATCH_ATTEMPTS: Final = 5


class KubernetesScheduler:
    def __init__(
        self, api: Api, safe_to_evict: tuple[str, ...] = SAFE_TO_EVICT, migrating: PoolId | None = None
    ) -> None:
        self._api, self._safe_to_evict = api, safe_to_evict
        self.cache = ClusterCache(api, safe_to_evict, migrating)

    def cluster(self) -> Cluster:
        cache = self.cache
        with _raising(ObservationError):
            doubts = [self._refresh(cache.nodes), self._refresh(cache.pods)]
        for mirror in cache.extras():
            try:
                doubts.append(self._refresh(mirror))
            except ApiError as error:
                if not cache.is_undefined(mirror, error.status):
                    doubts.append(str(error))
        return cache.cluster(tuple(filter(None, doubts)))

    def _refresh(self, mirror: AnyMirror) -> str | None:
        """Updates a mirror. Returns why it may be out of date, or None."""
        mirror.relist()
        return None

    def node(self, name: str) -> Node | None:
        with _raising(ObservationError):
            try:
                node = to_node(self._api.get(_node_path(name), wire.Node))
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    return None
                raise
            pages = self._api.pages(PODS, wire.Pod, {"fieldSelector": f"spec.nodeName={name}"})
            found = [to_pod(raw, self._safe_to_evict) for page in pages for raw in page.items or ()]
            return structs.replace(node, pods=tuple(entry.pod for entry in found if isinstance(entry, Placed)))

    def nodes(self) -> list[Node]:
        """Lists the nodes from the API server, without their pods."""
        with _raising(ObservationError):
            return [to_node(raw) for page in self._api.pages(NODES, wire.Node) for raw in page.items or ()]

    def has_node(self, instance: Instance) -> bool:
        return NodeFinder(self.nodes()).find(instance) is not None

    def taint(self, name: str, since: float) -> None:
        self._add_taint(name, DRAIN_TAINT, since)

    def condemn(self, name: str, since: float) -> None:
        self._add_taint(name, INTERRUPTED_TAINT, since)

    def untaint(self, name: str) -> None:
        with _raising(ActionError):
            try:
                self._change_taints(name, lambda taints: [taint for taint in taints if taint.get("key") != DRAIN_TAINT])
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise

    def evict(self, pod: Pod) -> bool:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            # A StatefulSet's replacement has the same name.
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        with _raising(ActionError):
            try:
                self._api.send("POST", f"{_pod_path(pod)}/eviction", eviction)
            except ApiError as error:
                if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                    return False
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    raise
        return True

    def kill(self, pod: Pod) -> None:
        with _raising(ActionError):
            try:
                self._api.send("DELETE", _pod_path(pod), {"preconditions": {"uid": pod.uid}})
            except ApiError as error:
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    raise

    def forget(self, name: str) -> None:
        """The cloud controller deletes the Node, and its taints with it."""

    def _add_taint(self, name: str, key: str, since: float) -> None:
        ours = {"key": key, "value": str(int(since)), "effect": "NoSchedule"}
        with _raising(ActionError):
            self._change_taints(
                name, lambda taints: taints if any(taint.get("key") == key for taint in taints) else [*taints, ours]
            )

    def _change_taints(self, name: str, change: Callable[[_Taints], _Taints]) -> None:
        """A patch replaces the whole list, so it is conditional on the version of the node that we read."""
        for attempts_left in reversed(range(_PATCH_ATTEMPTS)):
            node = self._api.get(_node_path(name), dict[str, Any])
            taints = node.get("spec", {}).get("taints") or []
            if (changed := change(taints)) == taints:
                return
            patch = {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": changed}}
            try:
                self._api.send("PATCH", _node_path(name), patch)
                return
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT or not attempts_left:
                    raise


def _pod_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/pods/{quote(pod.name, safe='')}"


def _node_path(name: str) -> str:
    return f"{NODES}/{quote(name, safe='')}"


@contextlib.contextmanager
def _raising(kind: type[ClustermanError]) -> Iterator[None]:
    try:
        yield
    except (ApiError, ValueError) as error:
        raise kind(str(error)) from error
