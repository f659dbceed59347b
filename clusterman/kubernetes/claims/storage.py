"""Converts volume claims, volumes and the objects around them to what fit needs of each."""

import functools
from typing import Final

from msgspec import Struct

from clusterman.core.quantities import amount_of
from clusterman.core.resources import ATTACH_SLOTS, Amounts
from clusterman.core.selectors import Labels, NodeAffinity, NodeTerm, Requirement, Selector, matches
from clusterman.kubernetes.claims import wire
from clusterman.kubernetes.constraints import label_selector_of
from clusterman.kubernetes.objects import EBS_DRIVER, ebs_handle, to_volume
from clusterman.kubernetes.wire import Meta, PersistentVolume

_BOUND: Final = "pv.kubernetes.io/bind-completed"
_SELECTED_NODE: Final = "volume.kubernetes.io/selected-node"
_OLD_CLASS: Final = "volume.beta.kubernetes.io/storage-class"
_DRIVERS: Final = {"kubernetes.io/aws-ebs": EBS_DRIVER, "kubernetes.io/no-provisioner": ""}


class Terms(Struct, frozen=True, cache_hash=True):
    """What a claim asks for, or what a volume offers."""

    storage_class: str
    modes: frozenset[str]
    block: bool
    size: int


class VolumeClaim(Struct, frozen=True, gc=False):
    terms: Terms
    volume: str
    bound: bool
    selector: Selector
    selected_node: str  # where its volume is being provisioned
    owner: str  # the name of the pod, if it is an ephemeral volume's
    problem: str | None

    @property
    def exclusive(self) -> bool:
        return "ReadWriteOncePod" in self.terms.modes


class Volume(Struct, frozen=True, gc=False):
    terms: Terms
    affinities: tuple[NodeAffinity, ...]
    driver: str
    handle: str
    labels: Labels
    available: bool
    reserved_for: str  # a claim's key

    def holds(self, claim: VolumeClaim) -> bool:
        """This is enough if the volume is reserved for the claim."""
        return self.terms.block == claim.terms.block and self.terms.size >= claim.terms.size

    def suits(self, claim: VolumeClaim) -> bool:
        return self.holds(claim) and self.terms.modes >= claim.terms.modes and matches(claim.selector, self.labels)


class StorageClass(Struct, frozen=True):
    driver: str  # empty if it provisions nothing
    waits_for_pod: bool
    topologies: NodeAffinity | None


class Attachment(Struct, frozen=True, gc=False):
    node: str
    driver: str
    volume: str


def to_volume_claim(raw: wire.VolumeClaim) -> VolumeClaim:
    meta, spec, phase = raw.metadata, raw.spec, raw.status.phase
    annotations = meta.annotations or {}
    size = (spec.resources and spec.resources.requests) or {}
    problem = "is being deleted" if meta.deletion_timestamp else "has lost its volume" if phase == "Lost" else None
    return VolumeClaim(
        terms=_terms(meta, spec.storage_class_name, spec.access_modes, spec.volume_mode, size.get("storage", 0)),
        volume=spec.volume_name,
        bound=bool(spec.volume_name) and (_BOUND in annotations or phase != "Pending"),
        selector=label_selector_of(spec.selector) if spec.selector else (),
        selected_node=annotations.get(_SELECTED_NODE, "") if not spec.volume_name else "",
        owner=next((o.name for o in meta.owner_references or () if o.controller and o.kind == "Pod"), ""),
        problem=problem,
    )


def to_persistent_volume(raw: PersistentVolume) -> Volume:
    meta, spec = raw.metadata, raw.spec
    driver, handle = (spec.csi.driver, spec.csi.volume_handle) if spec.csi else ("", "")
    if spec.aws_elastic_block_store:
        driver, handle = EBS_DRIVER, ebs_handle(spec.aws_elastic_block_store)
    size = (spec.capacity or {}).get("storage", 0)
    available = raw.status.phase == "Available" and not meta.deletion_timestamp
    return Volume(
        terms=_terms(meta, spec.storage_class_name, spec.access_modes, spec.volume_mode, size),
        affinities=_shared_affinities(to_volume(raw)),
        driver=driver,
        handle=handle or meta.name,
        labels=meta.labels or {},
        available=available,
        reserved_for=f"{spec.claim_ref.namespace}/{spec.claim_ref.name}" if spec.claim_ref else "",
    )


def to_storage_class(raw: wire.StorageClass) -> StorageClass:
    topologies = tuple(
        NodeTerm(tuple(Requirement(e.key, "In", tuple(e.values or ())) for e in term.match_label_expressions or ()))
        for term in raw.allowed_topologies or ()
    )
    waits = raw.volume_binding_mode == "WaitForFirstConsumer"
    return StorageClass(_DRIVERS.get(raw.provisioner, raw.provisioner), waits, topologies or None)


def to_attach_limits(raw: wire.CsiNode) -> Amounts | None:
    limits = {
        ATTACH_SLOTS + driver.name: max(driver.allocatable.count, 0)
        for driver in raw.spec.drivers or ()
        if driver.allocatable and driver.allocatable.count is not None
    }
    return limits or None


def to_attachment(raw: wire.Attachment) -> Attachment | None:
    spec = raw.spec
    volume = spec.source.persistent_volume_name
    return Attachment(spec.node_name, spec.attacher, volume) if volume else None


def _terms(meta: Meta, name: str | None, modes: list[str] | None, volume_mode: str | None, size: str | float) -> Terms:
    name = (meta.annotations or {}).get(_OLD_CLASS, name or "")
    return _shared_terms(Terms(name, frozenset(modes or ()), volume_mode == "Block", amount_of("storage", size)))


@functools.lru_cache(maxsize=1024)
def _shared_terms(terms: Terms) -> Terms:
    return terms


@functools.lru_cache(maxsize=1024)
def _shared_affinities(affinities: tuple[NodeAffinity, ...]) -> tuple[NodeAffinity, ...]:
    return affinities
