"""What volume claims ask of a node, as the scheduler's four volume filters have it."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from msgspec import Struct

from clusterman.core.pods import SharedVolume
from clusterman.core.resources import ATTACH_SLOTS
from clusterman.core.selectors import NodeAffinity, NodeTerm, Requirement
from clusterman.kubernetes.claims.asked import Asked
from clusterman.kubernetes.claims.storage import Attachment, StorageClass, Volume, VolumeClaim
from clusterman.kubernetes.objects import EBS_DRIVER, Claimant

_Affinities = tuple[NodeAffinity, ...]


class Storage(Struct, frozen=True):
    claims: Mapping[str, VolumeClaim]
    volumes: Mapping[str, Volume]
    classes: Mapping[str, StorageClass]
    tracks_capacity: Mapping[str, bool]  # by driver
    attachments: Collection[Attachment]
    # An object that is missing from an incomplete list may only be unread, and that must not stop growth.
    has_all_claims: bool
    has_all_volumes: bool
    has_all_classes: bool


class VolumeNeeds:
    def __init__(self, storage: Storage, claimants: Collection[Claimant]) -> None:
        self._storage = storage
        self.affinities: dict[str, _Affinities] = {}  # by claim; `add` fills it
        self._attached = {each.pod.uid: set(self._volumes_of(each)) for each in claimants}
        self._users = Counter(volume for volumes in self._attached.values() for volume in volumes)
        self._on_node: dict[str, set[SharedVolume]] = {}
        self._holders: dict[str, Claimant] = {}  # of ReadWriteOncePod claims: the pod that has it, or that comes first
        self._candidates: dict[object, _Affinities | None] = {}
        for each in claimants:
            self._on_node.setdefault(each.node, set()).update(self._attached[each.pod.uid])
            for _, key, claim in self._claims_of(each):
                # A terminating pod is about to let go, and its replacement needs a place.
                if claim and claim.exclusive and not each.pod.terminating:
                    self._holders[key] = min(self._holders.get(key, each), each, key=Claimant.turn)

    def add(self, claimant: Claimant, asked: Asked) -> None:
        for volume in sorted(self._attached[claimant.pod.uid]):
            if self._users[volume] > 1:
                asked.shared_volumes.append(volume)
            else:
                asked.requests.append((volume.slots, 1))
        for name, key, claim in self._claims_of(claimant):
            if claim is not None:
                affinities = self._affinities_of(claimant, name in claimant.ephemeral, key, claim, asked)
                # A pod that cannot have the claim must not hide where the one that can has to go.
                self.affinities[key] = affinities or self.affinities.get(key, ())
            elif not self._storage.has_all_claims and not claimant.node:
                self.affinities[key] = ()

    def uncounted(self) -> dict[str, tuple[SharedVolume, ...]]:
        """By node: the attached volumes that are in no pod's requests."""
        found = {node: {v for v in volumes if self._users[v] > 1} for node, volumes in self._on_node.items() if node}
        for each in self._storage.attachments:
            if (volume := self._storage.volumes.get(each.volume)) and volume.driver:
                slots = ATTACH_SLOTS + each.driver
                if SharedVolume(slots, volume.handle) not in self._on_node.get(each.node, ()):
                    # The scheduler counts it even against a pod that wants this very volume.
                    found.setdefault(each.node, set()).add(SharedVolume(slots, f"left behind: {volume.handle}"))
        return {node: tuple(sorted(volumes)) for node, volumes in found.items() if volumes}

    def _claims_of(self, claimant: Claimant) -> Iterator[tuple[str, str, VolumeClaim | None]]:
        for name in claimant.pod.claims:
            key = f"{claimant.pod.namespace}/{name}"
            yield name, key, self._storage.claims.get(key)

    def _volumes_of(self, claimant: Claimant) -> Iterator[SharedVolume]:
        for handle in claimant.inline_volumes:
            yield SharedVolume(ATTACH_SLOTS + EBS_DRIVER, handle)
        for _, key, claim in self._claims_of(claimant):
            if claim and (volume := self._storage.volumes.get(claim.volume)):
                if volume.driver:
                    yield SharedVolume(ATTACH_SLOTS + volume.driver, volume.handle)
            elif claim and (kind := self._storage.classes.get(claim.terms.storage_class)) and kind.driver:
                yield SharedVolume(ATTACH_SLOTS + kind.driver, key)

    def _affinities_of(
        self, claimant: Claimant, ephemeral: bool, key: str, claim: VolumeClaim, asked: Asked
    ) -> _Affinities:
        """Also notes in `asked` what rules out every node."""
        storage, name = self._storage, claim.terms.storage_class
        kind = storage.classes.get(name)
        if ephemeral and claimant.node and kind and kind.waits_for_pod:
            # Its replacement gets a new volume.
            if not kind.driver or storage.tracks_capacity.get(kind.driver):
                asked.unmodelled = f"has an ephemeral volume of storage class {name}, whose free space is not known"
            return (kind.topologies,) if kind.topologies else ()
        problem = None
        if claim.problem and not (claimant.node and claimant.pod.terminating):
            problem = f"has a volume claim that {claim.problem}"
        elif ephemeral and claim.owner != claimant.pod.name:
            problem = "has an ephemeral volume whose claim belongs to something else"
        elif not claimant.node and self._holders.get(key, claimant) is not claimant:
            problem = f"has a ReadWriteOncePod claim that goes to pod {self._holders[key].pod.key}"
        elif claim.bound:
            if volume := storage.volumes.get(claim.volume):
                return volume.affinities
            problem = "has a claim whose volume is missing" if storage.has_all_volumes else None
        elif claim.volume or not name or (kind and not kind.waits_for_pod):
            problem = "has an unbound volume claim with immediate binding, which must be bound before it is scheduled"
        elif kind is None:
            problem = f"claims storage class {name}, which is missing" if storage.has_all_classes else None
        elif (found := self._places_to_bind(key, claim, kind)) is not None:
            return found
        elif storage.has_all_volumes:
            problem = f"claims storage class {name}, which provisions nothing and has no free volume that suits"
        asked.problem = asked.problem or problem
        return ()

    def _places_to_bind(self, key: str, claim: VolumeClaim, kind: StorageClass) -> _Affinities | None:
        """The nodes that have a suitable volume, or can have one provisioned. None if there are none."""
        provisioning = (kind.topologies,) if kind.topologies else ()
        if claim.selected_node:
            return (*provisioning, (NodeTerm(names=(Requirement("metadata.name", "In", (claim.selected_node,)),)),))
        if kind.driver and not kind.topologies:
            return ()
        name = claim.terms.storage_class
        reserved = [each for each in self._free.get((name, key), ()) if each.holds(claim)]
        identity = (claim.terms, claim.selector, key if reserved else "")
        if identity not in self._candidates:
            volumes = reserved or [each for each in self._free.get((name, ""), ()) if each.suits(claim)]
            # Of a volume's affinities, the first is its own, if it has one. Binding looks at no other.
            options = [each.affinities[0] if each.affinities else None for each in volumes]
            options += [kind.topologies] if kind.driver else []
            terms = tuple(dict.fromkeys(term for option in options for term in option or ()))
            self._candidates[identity] = () if None in options else (terms,) if terms else None
        return self._candidates[identity]

    @cached_property
    def _free(self) -> dict[tuple[str, str], list[Volume]]:
        """By class, and by the claim that each is reserved for."""
        found: dict[tuple[str, str], list[Volume]] = {}
        for volume in self._storage.volumes.values():
            if volume.available or volume.reserved_for:
                found.setdefault((volume.terms.storage_class, volume.reserved_for), []).append(volume)
        return found
