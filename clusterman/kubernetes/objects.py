"""Converts Kubernetes objects to core values. Unused fields are dropped, and repeated values are shared."""

import functools
import logging
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Final

import msgspec

from clusterman.core.health import NodeCondition
from clusterman.core.nodes import CORDON_TAINT, Levels, Node, NumaZone
from clusterman.core.pods import DisruptionBudget, Health, Pod, Rejection, Role
from clusterman.core.quantities import amount_of, truth_of
from clusterman.core.resources import PODS, Requests, as_requests
from clusterman.core.selectors import ZONE_LABELS, Labels, NodeAffinity, NodeTerm, Requirement, Taint
from clusterman.kubernetes import wire
from clusterman.kubernetes.constraints import label_selector_of, needs_of, node_affinity_of
from clusterman.kubernetes.markers import SAFE_TO_EVICT, node_protection, pod_protection, timed_protection
from clusterman.kubernetes.requests import amounts_of, effective_requests
from clusterman.kubernetes.stages import stages_in

logger = logging.getLogger(__name__)

_SAFE_VOLUMES: Final = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_IGNORE: Final = "clusterman.com/ignore-pending"
_COMPANION: Final = "clusterman.com/companion-requests"
_COMPANION_OF: Final = "clusterman.com/companion-of"
_RUNNER_LABEL: Final = "runner-pod"  # how GitHub's Actions Runner Controller ties a job pod to its runner
_MIRROR: Final = "kubernetes.io/config.mirror"
_DAEMON: Final = "cluster-autoscaler.kubernetes.io/daemonset-pod"
# Volcano gives the last two to the pods of a gang that fit, or that it did not try, once another has not fitted.
_WAITING_REASONS: Final = ("Unschedulable", "Schedulable", "Undetermined")
_GANG_ANNOTATION: Final = "scheduling.k8s.io/group-name"
_GANG_LABEL: Final = "scheduling.x-k8s.io/pod-group"
_KUBELET_FIGURES: Final = re.compile(r"requested: (\d+), used: (\d+), capacity: (\d+)")
EBS_DRIVER: Final = "ebs.csi.aws.com"
_REGION_LABELS: Final = ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region")
_LOCATION_LABELS: Final = (ZONE_LABELS[:2], _REGION_LABELS)  # each is the current label and the deprecated one
_NOWHERE: Final = NodeTerm(tuple(Requirement(key, "DoesNotExist") for keys in _LOCATION_LABELS for key in keys))
DELETION_COST: Final = "controller.kubernetes.io/pod-deletion-cost"
# It repeats the cost that we set, so that we never overwrite another.
OUR_DELETION_COST: Final = "clusterman.com/pod-deletion-cost"
_GOOD_CONDITIONS: Final = {
    "Ready": "True",
    **dict.fromkeys(("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"), "False"),
}
_NO_ANNOTATIONS: Final[Mapping[str, str]] = {}


class Placed(msgspec.Struct, frozen=True, gc=False):
    """A pod and its node's name. An empty name means that the pod is unschedulable."""

    node: str
    pod: Pod
    protected_until: float | None

    def at(self, now: float) -> "Placed":
        """Without a protection that has ended."""
        if self.protected_until is None or now < self.protected_until:
            return self
        pod = msgspec.structs.replace(self.pod, protection=None)
        return msgspec.structs.replace(self, pod=pod, protected_until=None)


class Claimant(Placed, frozen=True, gc=False):
    """A pod with volumes or devices, before what they ask of a node is added to its needs."""

    ephemeral: tuple[str, ...]  # those of its volume claims that are deleted with it
    inline_volumes: tuple[str, ...]  # EBS volumes that it names without a claim
    device_claims: tuple[str, ...]

    def turn(self) -> tuple[bool, int, float, str]:
        """Of pods that want the same claim: the bound ones, and then the others in the scheduler's order."""
        return not self.node, -self.pod.priority, self.pod.created, self.pod.name


class Topology(msgspec.Struct, frozen=True):
    zones: tuple[NumaZone, ...]
    single_numa_node: bool


def to_pod(raw: wire.Pod, safe_to_evict: tuple[str, ...] = SAFE_TO_EVICT) -> Placed | Rejection | None:
    """Returns None for a pod that neither holds resources nor waits for them."""
    meta, spec, status = raw.metadata, raw.spec, raw.status
    if status.phase in ("Succeeded", "Failed"):
        return _rejection(raw) if spec.node_name and status.reason.startswith("OutOf") else None
    if not spec.node_name and (meta.deletion_timestamp or spec.scheduling_gates or not _is_unschedulable(status)):
        return None

    annotations = meta.annotations or _NO_ANNOTATIONS
    owners = meta.owner_references or ()
    controller = next((owner for owner in owners if owner.controller), None)
    kind = controller.kind if controller else ""
    daemon = kind in ("DaemonSet", "Node") or _MIRROR in annotations or _is_true(annotations, _DAEMON)
    finishes = kind in ("Job", "") or spec.restart_policy in ("Never", "OnFailure")
    protection = pod_protection(annotations, safe_to_evict, daemon=daemon, recreated=controller is not None)
    protected_until = None
    if annotations and not protection and (timed := timed_protection(annotations, status.start_time)):
        protection, protected_until = timed
    labels = _shared_labels(tuple(meta.labels.items())) if meta.labels else _NO_ANNOTATIONS
    parent = next((owner.name for owner in owners if owner.kind == "Pod"), None)
    pod = Pod(
        namespace=_shared(meta.namespace),
        name=meta.name,
        uid=meta.uid or f"{meta.namespace}/{meta.name}",
        needs=needs_of(raw, daemon=daemon),
        labels=labels,
        role=Role.DAEMON if daemon else Role.BATCH if finishes else Role.SERVICE,
        owner=_shared(f"{kind}/{controller.name}") if controller else "",
        created=_seconds(meta.creation_timestamp),
        priority=spec.priority,
        terminating=meta.deletion_timestamp is not None,
        grace_ends=_seconds(meta.deletion_timestamp),
        protection=protection,
        nominated_node=None if spec.node_name else status.nominated_node_name or None,
        ignored=_is_true(annotations, _IGNORE),
        companion=_companion(annotations[_COMPANION]) if _COMPANION in annotations else (),
        companion_of=annotations.get(_COMPANION_OF) or labels.get(_RUNNER_LABEL) or parent,
        safe_to_evict=bool(annotations) and any(truth_of(annotations[k]) for k in safe_to_evict if k in annotations),
        local_volume="" if daemon else _local_volume(spec.volumes, annotations),
        health=_health(status) if spec.node_name else Health.READY,
        gang="" if spec.node_name else annotations.get(_GANG_ANNOTATION) or labels.get(_GANG_LABEL, ""),
    )
    if (cost := annotations.get(DELETION_COST)) is not None:
        ours = cost == annotations.get(OUR_DELETION_COST) and cost.isdecimal() and len(cost) <= 10
        pod = msgspec.structs.replace(pod, deletion_cost=int(cost) if ours else None, foreign_deletion_cost=not ours)
    if spec.resource_claims or any(
        v.persistent_volume_claim or v.ephemeral or v.aws_elastic_block_store for v in spec.volumes
    ):
        return _claimant(raw, pod, protected_until)
    return Placed(_shared(spec.node_name), pod, protected_until)


def _local_volume(volumes: list[wire.Volume], annotations: Mapping[str, str]) -> str:
    for volume in volumes:
        is_local = volume.host_path or (volume.empty_dir and volume.empty_dir.medium != "Memory")
        if is_local and volume.name not in map(str.strip, annotations.get(_SAFE_VOLUMES, "").split(",")):
            return _shared(volume.name)
    return ""


def _claimant(raw: wire.Pod, pod: Pod, protected_until: float | None) -> Claimant:
    spec = raw.spec
    named = [volume.persistent_volume_claim.claim_name for volume in spec.volumes if volume.persistent_volume_claim]
    ephemeral = tuple(f"{pod.name}-{volume.name}" for volume in spec.volumes if volume.ephemeral)
    inline = tuple(ebs_handle(v.aws_elastic_block_store) for v in spec.volumes if v.aws_elastic_block_store)
    # The status names each claim that was made from a template, or has no name if none was needed.
    made = {entry.name: entry.resource_claim_name for entry in raw.status.resource_claim_statuses}
    devices = (
        entry.resource_claim_name or made.get(entry.name, f"{pod.name}-{entry.name}") for entry in spec.resource_claims
    )
    pod = msgspec.structs.replace(pod, claims=(*named, *ephemeral))
    device_claims = tuple(dict.fromkeys(filter(None, devices)))
    return Claimant(_shared(spec.node_name), pod, protected_until, ephemeral, inline, device_claims)


def ebs_handle(source: wire.EbsSource) -> str:
    """The id may be written as aws://ZONE/ID."""
    return source.volume_id.rpartition("/")[2]


def to_node(raw: wire.Node) -> Node:
    meta, spec, status = raw.metadata, raw.spec, raw.status
    taints = [Taint(taint.key, taint.value, taint.effect) for taint in spec.taints or ()]
    if spec.unschedulable and all(taint.key != CORDON_TAINT for taint in taints):
        taints.append(Taint(CORDON_TAINT))
    capacity = amounts_of(status.capacity)
    annotations = meta.annotations or _NO_ANNOTATIONS
    return Node(
        name=_shared(meta.name),
        instance_id=spec.provider_id.rstrip("/").rpartition("/")[2] or None,
        addresses=tuple(entry.address for entry in status.addresses or () if entry.type == "InternalIP"),
        labels={_shared(key): _shared(value) for key, value in (meta.labels or {}).items()},
        taints=tuple(taints),
        capacity=capacity,
        allocatable=amounts_of(status.allocatable) or capacity,
        ready=all(condition.status == "True" for condition in status.conditions or () if condition.type == "Ready"),
        created=_seconds(meta.creation_timestamp),
        protection=node_protection(annotations),
        kernel=_shared(status.node_info.kernel_version),
        os_image=_shared(status.node_info.os_image),
        kubelet=_shared(status.node_info.kubelet_version),
        conditions=tuple(
            NodeCondition(_shared(each.type), _shared(each.status), _seconds(each.last_transition_time))
            for each in status.conditions or ()
            if _GOOD_CONDITIONS.get(each.type) != each.status
        ),
        stages=stages_in(annotations, meta.labels or _NO_ANNOTATIONS),
    )


def to_budget(raw: wire.Budget) -> DisruptionBudget:
    observed = raw.status.observed_generation
    # The API server refuses evictions while the status lags behind the spec.
    allowed = 0 if observed is not None and observed < raw.metadata.generation else raw.status.disruptions_allowed
    policy, met = raw.spec.unhealthy_pod_eviction_policy, 0 < raw.status.desired_healthy <= raw.status.current_healthy
    lets_unready_go = policy == "AlwaysAllow" or (met and policy in (None, "IfHealthyBudget"))
    selector = label_selector_of(raw.spec.selector)
    return DisruptionBudget(raw.metadata.namespace, raw.metadata.name, selector, allowed, not lets_unready_go)


def to_volume(raw: wire.PersistentVolume) -> tuple[NodeAffinity, ...]:
    affinities = []
    if raw.spec.node_affinity and raw.spec.node_affinity.required:
        affinities.append(node_affinity_of(raw.spec.node_affinity.required))
    # Older volumes list their zones and region in labels. These do not bar a node that has none of the four.
    for current, deprecated in _LOCATION_LABELS:
        for key in (current, deprecated):
            values = tuple(value.strip() for value in (raw.metadata.labels or {}).get(key, "").split("__"))
            if all(values):
                renamed = NodeTerm((Requirement(key, "DoesNotExist"), Requirement(current, "In", values)))
                terms = (NodeTerm((Requirement(key, "In", values),)), _NOWHERE)
                affinities.append(terms if key == current else (*terms, renamed))
    return tuple(affinities)


def to_topology(raw: wire.ResourceTopology) -> Topology:
    def levels(entry: wire.ZoneResource) -> Levels:
        return Levels.ordered(*(amount_of(entry.name, q) for q in (entry.capacity, entry.allocatable, entry.available)))

    zones = tuple(
        NumaZone(zone.name, {entry.name: levels(entry) for entry in zone.resources or ()})
        for zone in raw.zones or ()
        if zone.type in ("Node", "")
    )
    policy = next((entry.value for entry in raw.attributes or () if entry.name == "topologyManagerPolicy"), None)
    if policy is None:
        return Topology(zones, any(name.startswith("SingleNUMANode") for name in raw.topology_policies or ()))
    return Topology(zones, policy == "single-numa-node")


def _seconds(time: datetime | None) -> float:
    return time.timestamp() if time else 0.0


def _is_unschedulable(status: wire.PodStatus) -> bool:
    return any(c.type == "PodScheduled" and c.reason in _WAITING_REASONS for c in status.conditions)


def _health(status: wire.PodStatus) -> Health:
    if status.phase == "Pending":
        return Health.PENDING
    for condition in status.conditions:
        if condition.type == "Ready" and condition.status != "True":
            return Health.UNREADY
    return Health.READY


def _is_true(annotations: Mapping[str, str], key: str) -> bool:
    return key in annotations and truth_of(annotations[key]) is True


@functools.lru_cache(maxsize=16384)
def _shared(text: str) -> str:
    # sys.intern is not used, because Python 3.12 never frees interned strings.
    return text


@functools.lru_cache(maxsize=8192)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> Labels:
    return {_shared(key): _shared(value) for key, value in labels}


@functools.lru_cache(maxsize=256)
def _companion(text: str) -> Requests:
    """Parses `cpu=2,memory=4Gi`, or a JSON object."""
    try:
        if text.lstrip().startswith("{"):
            quantities = msgspec.json.decode(text, type=wire.Quantities)
        else:
            pairs = (re.split("[=:]", part, maxsplit=1) for part in re.split("[,;\n]", text) if part.strip())
            quantities = {name.strip(): quantity for name, quantity in pairs}
        return as_requests({PODS: 1, **amounts_of({name.lower(): q for name, q in quantities.items()})})
    except (ValueError, msgspec.DecodeError) as error:
        logger.warning("ignoring %s=%.80r, which should be like cpu=2,memory=4Gi: %s", _COMPANION, text, error)
        return ()


def _rejection(raw: wire.Pod) -> Rejection:
    meta, status = raw.metadata, raw.status
    shortfall = None
    if figures := _KUBELET_FIGURES.search(status.message):
        requested, used, capacity = map(int, figures.groups())
        shortfall = requested + used - capacity
    return Rejection(
        pod=f"{meta.namespace}/{meta.name}",
        uid=meta.uid,
        node=raw.spec.node_name,
        time=_seconds(status.start_time or meta.creation_timestamp),
        resource=status.reason.removeprefix("OutOf"),
        requests=effective_requests(raw),
        shortfall=shortfall,
    )
