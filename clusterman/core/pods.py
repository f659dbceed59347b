"""A pod, as far as scaling cares."""

from enum import StrEnum
from typing import Final

from msgspec import Struct, structs

from clusterman.core.devices import Alternatives
from clusterman.core.resources import Requests, add_to, as_requests, spell
from clusterman.core.selectors import Labels, NodeAffinity, Selector, Toleration

NO_CONTROLLER: Final = "has no controller to re-create it"


class Port(Struct, frozen=True):
    number: int
    protocol: str = "TCP"
    address: str = ""  # empty is every address

    def collides(self, other: "Port") -> bool:
        return (
            self.number == other.number
            and self.protocol == other.protocol
            and (self.address == other.address or not self.address or not other.address)
        )


class PodTerm(Struct, frozen=True, cache_hash=True):
    """The pods that a required affinity or anti-affinity term selects, and what counts as near them."""

    topology_key: str
    selector: Selector
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class Spread(Struct, frozen=True):
    """A topology spread constraint with `whenUnsatisfiable: DoNotSchedule`."""

    topology_key: str
    selector: Selector
    max_skew: int = 1
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False


class SharedVolume(Struct, frozen=True, order=True):
    """A volume that takes one attach slot of a node, however many of the node's pods use it."""

    slots: str  # the resource's name
    handle: str


class Claims(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """What a pod's volume and device claims ask of a node, besides what its requests count."""

    problem: str | None = None  # why no node can take the pod
    shared_volumes: tuple[SharedVolume, ...] = ()
    devices: tuple[Alternatives, ...] = ()
    device_affinities: tuple[NodeAffinity, ...] = ()  # for devices that it does not get from its node
    waiting: bool = False  # the pod is pending


class Needs(Struct, frozen=True, cache_hash=True):
    """What a pod asks of a node. Replicas share one instance."""

    requests: Requests = ()  # includes one pod slot
    node_selector: Selector = ()
    node_affinity: NodeAffinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    ports: tuple[Port, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    guaranteed: bool = False
    claims: Claims | None = None


class Role(StrEnum):
    SERVICE = "service"
    BATCH = "batch"
    # DaemonSet and mirror pods come and go with their node, so they are not tasks.
    DAEMON = "daemon"
    FILLER = "filler"  # only the planner gives this role, by the pool's cutoff


class Health(StrEnum):
    """Of a bound pod, as the eviction API tells them apart."""

    READY = "ready"
    UNREADY = "unready"
    PENDING = "pending"  # its containers have not all been created


class Pod(Struct, frozen=True, gc=False):
    """A pod that has not finished."""

    namespace: str
    name: str
    uid: str
    needs: Needs
    labels: Labels = {}
    role: Role = Role.SERVICE
    owner: str = ""
    created: float = 0.0
    priority: int = 0
    terminating: bool = False
    protection: str | None = None  # why it must not be evicted
    claims: tuple[str, ...] = ()
    nominated_node: str | None = None
    ignored: bool = False  # an annotation says not to scale up for it
    companion: Requests = ()  # of a pod that it will start on its own node
    companion_of: str | None = None
    safe_to_evict: bool = False  # an annotation says so
    local_volume: str = ""  # the name of a volume whose data would be lost with the node
    deletion_cost: int | None = None  # that we have set. Its ReplicaSet deletes the lowest first
    foreign_deletion_cost: bool = False  # somebody else has set one
    grace_ends: float = 0.0  # if it is terminating
    health: Health = Health.READY
    gang: str = ""  # of a pending pod: its scheduler binds the pods of one gang together, or not at all

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def replaced(self) -> bool:
        """Whether it is terminating and its replacement already exists. A StatefulSet waits until it has gone."""
        return self.terminating and not self.owner.startswith("StatefulSet/")

    def is_overdue(self, now: float) -> bool:
        """Whether it is deleted, and a kubelet that works would have killed it by now."""
        return self.terminating and self.grace_ends <= now

    @property
    def needs_with_companion(self) -> Needs:
        if not self.companion:
            return self.needs
        total = dict(self.needs.requests)
        add_to(total, self.companion)
        return structs.replace(self.needs, requests=as_requests(total))


class Rejection(Struct, frozen=True):
    """A pod that arrived already assigned to a node, whose kubelet had no room and failed it."""

    pod: str
    uid: str
    node: str
    time: float
    resource: str
    requests: Requests = ()
    shortfall: int | None = None  # None where the kubelet gave no figures

    @property
    def story(self) -> str:
        lacking = self.resource if self.shortfall is None else spell(self.resource, self.shortfall)
        return (
            f"arrived assigned to {self.node}, which was short of {lacking}; "
            "it has failed, and a new node would not help it"
        )


class DisruptionBudget(Struct, frozen=True):
    namespace: str
    name: str
    selector: Selector
    allowed: int
    guards_unready: bool = True  # if not, an unready pod can be evicted whatever is allowed

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"
