"""The last known state of the cluster. A node is rebuilt only when it or one of its pods has changed."""

import threading
from collections.abc import Callable, Collection
from http import HTTPStatus
from typing import Final

from msgspec import structs

from clusterman.core.migrations import Migration
from clusterman.core.nodes import Cluster, Node
from clusterman.core.pods import Pod, Rejection
from clusterman.core.record import PoolId
from clusterman.kubernetes import wire
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.claims.cache import ClaimCache
from clusterman.kubernetes.migrations import MIGRATIONS, NodeMigration, to_migration
from clusterman.kubernetes.mirror import AnyMirror, Mirror
from clusterman.kubernetes.objects import Claimant, Placed, to_budget, to_node, to_pod, to_topology

NODES: Final = "/api/v1/nodes"
PODS: Final = "/api/v1/pods"


def _with_its_pool(raw: NodeMigration) -> tuple[tuple[str, str], Migration | None]:
    pool = raw.spec.cluster, raw.spec.pool
    return pool, to_migration(raw, PoolId(*pool))


class ClusterCache:
    def __init__(self, api: Api, safe_to_evict: tuple[str, ...]) -> None:
        lock = self._lock = threading.Lock()
        self.on_unschedulable: Callable[[Pod], None] = lambda pod: None
        self.on_interrupted: Callable[[Node], None] = lambda node: None
        self.on_joined: Callable[[Node], None] = lambda node: None
        self.nodes = Mirror(api, NODES, wire.Node, to_node, lock, self._node_changed)
        self.pods: Mirror[wire.Pod, Placed | Rejection] = Mirror(
            api,
            PODS,
            wire.Pod,
            lambda raw: to_pod(raw, safe_to_evict),
            lock,
            self._pod_changed,
            {"fieldSelector": "status.phase!=Succeeded"},
        )
        self.budgets = Mirror(api, "/apis/policy/v1/poddisruptionbudgets", wire.Budget, to_budget, lock)
        self.claims = ClaimCache(api, lock, lambda pod: self.on_unschedulable(pod))
        self.namespaces = Mirror(api, "/api/v1/namespaces", wire.Object, lambda raw: raw.metadata.labels or {}, lock)
        topologies = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"
        self.topologies = Mirror(api, topologies, wire.ResourceTopology, to_topology, lock, self._node_changed)
        self.migrations = Mirror(api, MIGRATIONS, NodeMigration, _with_its_pool, lock)

        self._bound: dict[str, dict[str, Pod]] = {}
        self._pending: dict[str, Pod] = {}
        self._rejections: dict[str, Rejection] = {}
        self._protected_for_a_time: dict[str, Placed] = {}
        self._built: dict[str, Node] = {}
        self._listed: tuple[Node, ...] = ()  # kept, so that the pools share what they derive from it
        self._changed: set[str] = set()
        self._selecting_namespaces = 0

    def extras(self, migrating: PoolId | None) -> list[AnyMirror]:
        """Returns the mirrors that the current pods need, besides those of nodes and pods."""
        mirrors: list[AnyMirror] = [self.budgets, self.topologies, *self.claims.needed()]
        if migrating:
            mirrors.append(self.migrations)
        return [*mirrors, self.namespaces] if self._selecting_namespaces else mirrors

    def is_undefined(self, mirror: AnyMirror, status: int) -> bool:
        """Whether this status from a list request only means that the cluster does not define the resource."""
        optional = mirror is self.topologies or mirror in self.claims.optional
        if optional and status == HTTPStatus.FORBIDDEN:
            # RBAC can answer 403 for a resource that does not exist, and an older installation lacks these rights.
            return not mirror.items
        return (optional or mirror is self.migrations) and status == HTTPStatus.NOT_FOUND

    def cluster(
        self,
        now: float,
        doubts: tuple[str, ...] = (),
        migrating: PoolId | None = None,
        failed: Collection[AnyMirror] = (),
    ) -> Cluster:
        """`migrating` is the pool whose NodeMigrations are included. `failed` may be out of date."""
        wanted = migrating and (migrating.cluster, migrating.pool)
        with self._lock:
            for key, placed in list(self._protected_for_a_time.items()):
                self.pods.put(key, placed.at(now))
            self._changed |= self.claims.update(failed)
            for name in self._changed:
                self._rebuild(name)
            if self._changed:
                self._listed = tuple(self._built.values())
            self._changed.clear()
            return Cluster(
                nodes=self._listed,
                pending=self._with_claims(self._pending),
                rejections=tuple(self._rejections.values()),
                budgets=tuple(self.budgets.items.values()),
                volumes=self.claims.affinities,
                namespaces=dict(self.namespaces.items),
                migrations=tuple(each for pool, each in self.migrations.items.values() if each and pool == wanted),
                doubts=doubts,
            )

    def uid_of_pending(self, key: str) -> str | None:
        pod = self._pending.get(key)
        return pod.uid if pod else None

    def _rebuild(self, name: str) -> None:
        node = self.nodes.items.get(name)
        if node is None:
            self._built.pop(name, None)
            return
        node = structs.replace(self.claims.equipped(node), pods=self._with_claims(self._bound.get(name, {})))
        if topology := self.topologies.items.get(name):
            node = structs.replace(node, numa_zones=topology.zones, single_numa_node=topology.single_numa_node)
        self._built[name] = node

    def _with_claims(self, pods: dict[str, Pod]) -> tuple[Pod, ...]:
        claiming = self.claims.pods
        return tuple(map(claiming.get, pods, pods.values())) if claiming else tuple(pods.values())

    def _node_changed(self, name: str, old: object, new: object) -> None:
        self._changed.add(name)
        if isinstance(old, Node) and isinstance(new, Node) and new.interrupted and not old.interrupted:
            self.on_interrupted(new)
        # The cloud controller may set the provider id after the kubelet has registered the node.
        if isinstance(new, Node) and new.instance_id != (old.instance_id if isinstance(old, Node) else None):
            self.on_joined(new)

    def _pod_changed(self, key: str, old: Placed | Rejection | None, new: Placed | Rejection | None) -> None:
        was_pending = self._pending.pop(key, None)
        self._rejections.pop(key, None)
        self._protected_for_a_time.pop(key, None)
        if isinstance(old, Placed):
            self._count(key, old, -1)
            if old.node:
                del self._bound[old.node][key]
                if not self._bound[old.node]:
                    del self._bound[old.node]
                self._changed.add(old.node)
                if new is None and (node := self.nodes.items.get(old.node)) and node.taints and node.interrupted:
                    self.on_interrupted(node)  # it may be empty now
        if isinstance(new, Rejection):
            self._rejections[key] = new
        elif new is not None:
            self._count(key, new, 1)
            if new.protected_until is not None:
                self._protected_for_a_time[key] = new
            if new.node:
                self._bound.setdefault(new.node, {})[key] = new.pod
                self._changed.add(new.node)
            else:
                self._pending[key] = new.pod
                if was_pending is None or was_pending.uid != new.pod.uid:
                    self.on_unschedulable(new.pod)

    def _count(self, key: str, placed: Placed, change: int) -> None:
        if isinstance(placed, Claimant):
            self.claims.count(key, placed, change)
        needs = placed.pod.needs
        if (needs.affinity or needs.anti_affinity) and any(
            t.namespace_selector for t in needs.affinity + needs.anti_affinity
        ):
            self._selecting_namespaces += change
