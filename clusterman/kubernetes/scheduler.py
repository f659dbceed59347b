"""Reads the cluster, and makes the changes that a drain needs."""

import contextlib
import copy
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Any, Final, Self
from urllib.parse import quote

from msgspec import structs

from clusterman.core.departures import DrainStage, LoadBalancers
from clusterman.core.drain_lease import DrainLease, leased_value
from clusterman.core.groups import Instance
from clusterman.core.matching import NodeFinder
from clusterman.core.nodes import DRAIN_TAINT, INTERRUPTED_TAINT, Cluster, Node
from clusterman.core.pods import Needs, Pod, Role
from clusterman.core.record import PoolId
from clusterman.core.wording import some
from clusterman.errors import ActionError, ClustermanError, ObservationError
from clusterman.kubernetes import decoding, stages, wire
from clusterman.kubernetes.api import Api, ApiError
from clusterman.kubernetes.cache import NODES, PODS, ClusterCache
from clusterman.kubernetes.decoding import Unreadable
from clusterman.kubernetes.drain_reads import DrainReads
from clusterman.kubernetes.markers import SAFE_TO_EVICT
from clusterman.kubernetes.mirror import AnyMirror, converted
from clusterman.kubernetes.objects import DELETION_COST, OUR_DELETION_COST, Placed, to_node, to_pod

_Fields = dict[str, Any]
_Taints = list[_Fields]
_PATCH_ATTEMPTS: Final = 5


class KubernetesScheduler:
    def __init__(
        self, api: Api, safe_to_evict: tuple[str, ...] = SAFE_TO_EVICT, migrating: PoolId | None = None
    ) -> None:
        """`migrating` is the pool whose NodeMigrations are read."""
        self._api, self._safe_to_evict, self._migrating = api, safe_to_evict, migrating
        self.cache = ClusterCache(api, safe_to_evict)
        self._drain_reads = DrainReads(api)

    def for_pool(self, migrating: PoolId | None) -> Self:
        """The same cache and watches, with one pool's NodeMigrations."""
        view = copy.copy(self)
        view._migrating = migrating
        return view

    def cluster(self) -> Cluster:
        cache = self.cache
        with _raising(ObservationError):
            problems: dict[AnyMirror, str | None] = {each: self._refresh(each) for each in (cache.nodes, cache.pods)}
        # While these are read, a watch may bring a pod that needs more of them.
        while unread := [mirror for mirror in cache.extras(self._migrating) if mirror not in problems]:
            problems |= zip(unread, self._refresh_extras(unread), strict=True)
        doubts = (doubt for mirror, problem in problems.items() for doubt in (problem, mirror.doubt()) if doubt)
        failed = [mirror for mirror, problem in problems.items() if problem]
        return cache.cluster(time.time(), tuple(doubts), self._migrating, failed)

    def _refresh(self, mirror: AnyMirror) -> str | None:
        """Updates the nodes or the pods. Returns why they may be out of date, or None. Raises ApiError."""
        mirror.relist()
        return None

    def _refresh_extras(self, mirrors: list[AnyMirror]) -> list[str | None]:
        """Returns why each may be out of date. They are read together, so that their timeouts do not add up."""

        def refresh(mirror: AnyMirror) -> str | None:
            try:
                mirror.relist()
            except ApiError as error:
                if not self.cache.is_undefined(mirror, error.status):
                    return str(error)
                mirror.clear()
            return None

        with ThreadPoolExecutor(len(mirrors), "clusterman-list") as readers:
            return list(readers.map(refresh, mirrors))

    def node(self, name: str) -> Node | None:
        with _raising(ObservationError):
            try:
                node = to_node(self._api.get(_node_path(name), wire.Node))
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    return None
                raise
            pods = []
            for raw in decoding.items(self._api, PODS, wire.Pod, {"fieldSelector": f"spec.nodeName={name}"}):
                found = converted(raw, lambda pod: to_pod(pod, self._safe_to_evict))
                if isinstance(found, Unreadable):
                    meta, why = found.metadata, f"cannot be read: {found.problem:.200}"
                    pods.append(Pod(meta.namespace, meta.name, meta.uid, Needs(), role=Role.BATCH, protection=why))
                elif isinstance(found, Placed):
                    pods.append(found.at(time.time()).pod)
            return structs.replace(node, pods=tuple(pods))

    def nodes(self) -> list[Node]:
        """Lists the readable nodes from the API server, without their pods."""
        return [node for node in self._list_nodes() if isinstance(node, Node)]

    def has_node(self, instance: Instance) -> bool:
        listed = self._list_nodes()
        if NodeFinder([node for node in listed if isinstance(node, Node)]).find(instance):
            return True
        if unreadable := [node.metadata.name for node in listed if isinstance(node, Unreadable)]:
            raise ObservationError(f"{instance.id} may be node {some(unreadable)}, which cannot be read")
        return False

    def _list_nodes(self) -> list[Node | Unreadable]:
        with _raising(ObservationError):
            return [converted(raw, to_node) for raw in decoding.items(self._api, NODES, wire.Node)]

    def taint(self, name: str, since: float) -> None:
        self._add_taint(name, DRAIN_TAINT, since)

    def lease_drain(self, name: str, lease: DrainLease, since: float | None) -> None:
        def change(taints: _Taints) -> _Taints:
            current = next((taint.get("value", "") for taint in taints if taint.get("key") == DRAIN_TAINT), None)
            if (value := leased_value(current, lease, since)) == current:
                return taints
            others = [taint for taint in taints if taint.get("key") != DRAIN_TAINT]
            return [*others, {"key": DRAIN_TAINT, "value": value, "effect": "NoSchedule"}]

        with _raising(ActionError):
            self._change_taints(name, change)

    def condemn(self, name: str, since: float) -> None:
        self._add_taint(name, INTERRUPTED_TAINT, since)

    def untaint(self, name: str) -> None:
        def patch(metadata: _Fields, taints: _Taints) -> _Fields:
            left = [taint for taint in taints if taint.get("key") != DRAIN_TAINT]
            # A node that the cloud is about to take must not get traffic again.
            ending = _has(left, INTERRUPTED_TAINT) and stages.has_deadline(metadata)
            erased = {} if ending else stages.erasing(metadata)
            return {"metadata": erased, "spec": {"taints": left}} if erased or left != taints else {}

        with _raising(ActionError), _ignoring_not_found():
            self._patch_node(name, patch)

    def record_stages(self, name: str, times: Mapping[DrainStage, float]) -> None:
        def patch(metadata: _Fields, taints: _Taints) -> _Fields:
            new = _has(taints, DRAIN_TAINT, INTERRUPTED_TAINT) and stages.recording(metadata, times)
            return {"metadata": new} if new else {}

        with _raising(ActionError), _ignoring_not_found():
            self._patch_node(name, patch)

    def load_balancers(self) -> LoadBalancers:
        return self._drain_reads.load_balancers()

    def attached_volumes(self, name: str) -> int:
        """The node's status drops a volume when its detachment begins. Its VolumeAttachment stays until the end."""
        reported: list[object] = []
        with _raising(ObservationError), _ignoring_not_found():
            reported = self._api.get(_node_path(name), _Fields).get("status", {}).get("volumesAttached") or []
        return max(len(reported), self._drain_reads.attachments()[name])

    def label(self, name: str, labels: Mapping[str, str]) -> None:
        with _raising(ActionError), _ignoring_not_found():
            self._api.send("PATCH", _node_path(name), {"metadata": {"labels": dict(labels)}})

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
                self._api.send("POST", f"{_pod_path(pod.namespace, pod.name)}/eviction", eviction)
            except ApiError as error:
                if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                    return False
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    raise
        return True

    def kill(self, pod: Pod) -> None:
        with _raising(ActionError):
            try:
                self._api.send("DELETE", _pod_path(pod.namespace, pod.name), {"preconditions": {"uid": pod.uid}})
            except ApiError as error:
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    raise

    def set_deletion_cost(self, pod: str, cost: int | None) -> None:
        namespace, _, name = pod.partition("/")
        annotations = dict.fromkeys((DELETION_COST, OUR_DELETION_COST), None if cost is None else str(cost))
        with _raising(ActionError):
            try:
                self._api.send("PATCH", _pod_path(namespace, name), {"metadata": {"annotations": annotations}})
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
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
        def patch(_: _Fields, taints: _Taints) -> _Fields:
            return {} if (changed := change(taints)) == taints else {"spec": {"taints": changed}}

        self._patch_node(name, patch)

    def _patch_node(self, name: str, patch_for: Callable[[_Fields, _Taints], _Fields]) -> None:
        """A patch replaces the whole list of taints, so it is conditional on the version of the node that we read."""
        for attempts_left in reversed(range(_PATCH_ATTEMPTS)):
            node = self._api.get(_node_path(name), dict[str, Any])
            if not (patch := patch_for(node["metadata"], node.get("spec", {}).get("taints") or [])):
                return
            patch["metadata"] = {**patch.get("metadata", {}), "resourceVersion": node["metadata"]["resourceVersion"]}
            try:
                self._api.send("PATCH", _node_path(name), patch)
                return
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT or not attempts_left:
                    raise


def _has(taints: _Taints, *keys: str) -> bool:
    return any(taint.get("key") in keys for taint in taints)


def _pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}"


def _node_path(name: str) -> str:
    return f"{NODES}/{quote(name, safe='')}"


@contextlib.contextmanager
def _ignoring_not_found() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise


@contextlib.contextmanager
def _raising(kind: type[ClustermanError]) -> Iterator[None]:
    try:
        yield
    except (ApiError, ValueError) as error:
        raise kind(str(error)) from error
