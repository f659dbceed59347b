"""The last known objects behind claims, and what follows from them for each pod and node."""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any, Final, TypeVar

from msgspec import Struct, structs

from clusterman.core.devices import Device
from clusterman.core.nodes import Node
from clusterman.core.pods import Pod, SharedVolume
from clusterman.core.resources import DEVICES, Amounts
from clusterman.core.selectors import NodeAffinity
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.claims import storage, wire
from clusterman.kubernetes.claims.asked import Asked
from clusterman.kubernetes.claims.devices import DeviceNeeds, to_device_claim, to_device_class
from clusterman.kubernetes.claims.slices import Devices, to_slice
from clusterman.kubernetes.claims.volumes import Storage, VolumeNeeds
from clusterman.kubernetes.mirror import AnyMirror, Mirror
from clusterman.kubernetes.objects import Claimant
from clusterman.kubernetes.wire import Object, PersistentVolume

_STORAGE: Final = "/apis/storage.k8s.io/v1"
_RESOURCE: Final = "/apis/resource.k8s.io/v1"
_Raw = TypeVar("_Raw", bound=Object)
_Kept = TypeVar("_Kept")


class _Equipment(Struct, frozen=True):
    """What claims can use of one node."""

    limits: Amounts
    devices: tuple[Device, ...]
    taken_devices: tuple[int, ...]
    shared_volumes: tuple[SharedVolume, ...]


class ClaimCache:
    """Use it under the lock. It works everything out again after a change, at a cost that only claims add to."""

    def __init__(self, api: Api, lock: threading.Lock, on_claim: Callable[[Pod], None]) -> None:
        """`on_claim` is told of a pending pod whose volume claim has appeared or has been bound."""

        def mirror(path: str, kind: type[_Raw], convert: Callable[[_Raw], _Kept | None]) -> Mirror[_Raw, _Kept]:
            return Mirror(api, path, kind, convert, lock, self._changed)

        path = "/api/v1/persistentvolumeclaims"
        self.claims = Mirror(api, path, wire.VolumeClaim, storage.to_volume_claim, lock, self._claim_changed)
        self.volumes = mirror("/api/v1/persistentvolumes", PersistentVolume, storage.to_persistent_volume)
        self.classes = mirror(f"{_STORAGE}/storageclasses", wire.StorageClass, storage.to_storage_class)
        self.limits = mirror(f"{_STORAGE}/csinodes", wire.CsiNode, storage.to_attach_limits)
        self.drivers = mirror(f"{_STORAGE}/csidrivers", wire.CsiDriver, lambda raw: bool(raw.spec.storage_capacity))
        self.attachments = mirror(f"{_STORAGE}/volumeattachments", wire.Attachment, storage.to_attachment)
        self.device_claims = mirror(f"{_RESOURCE}/resourceclaims", wire.DeviceClaim, to_device_claim)
        self.device_classes = mirror(f"{_RESOURCE}/deviceclasses", wire.DeviceClass, to_device_class)
        self.slices = Mirror(api, f"{_RESOURCE}/resourceslices", wire.Slice, to_slice, lock, self._slice_changed)
        self._for_volumes: list[AnyMirror] = [self.classes, self.limits, self.drivers, self.attachments]
        self._for_devices: list[AnyMirror] = [self.device_claims, self.device_classes]
        # A cluster may lack these APIs, and an installation the rights to them.
        self.optional: list[AnyMirror] = [*self._for_volumes, *self._for_devices, self.slices]
        self.by_kind: dict[str, AnyMirror] = {
            "PersistentVolumeClaim": self.claims,
            "PersistentVolume": self.volumes,
            "StorageClass": self.classes,
            "CSINode": self.limits,
            "CSIDriver": self.drivers,
            "VolumeAttachment": self.attachments,
            "ResourceClaim": self.device_claims,
            "DeviceClass": self.device_classes,
            "ResourceSlice": self.slices,
        }

        self.pods: dict[str, Pod] = {}  # those that have claims, with what these ask for
        self.affinities: Mapping[str, tuple[NodeAffinity, ...]] | None = None
        self.with_volumes = self.with_devices = 0
        self._claimants: dict[str, Claimant] = {}
        self._on_claim, self._waiting = on_claim, dict[str, Pod]()  # by claim
        self._equipment: dict[str, _Equipment] = {}
        self._devices: Devices | None = None
        self._worked_out_for: object = None

    def needed(self) -> list[AnyMirror]:
        # Slices are always read, so that a group's devices are remembered before a pod first claims them.
        mirrors: list[AnyMirror] = [self.slices]
        if self.with_volumes:
            mirrors += [self.claims, self.volumes, *self._for_volumes]
        return mirrors + self._for_devices if self.with_devices else mirrors

    def count(self, key: str, claimant: Claimant, change: int) -> None:
        """Add a pod, or take it out."""
        self.with_volumes += change * bool(claimant.pod.claims or claimant.inline_volumes)
        self.with_devices += change * bool(claimant.device_claims)
        awaited = [f"{claimant.pod.namespace}/{name}" for name in claimant.pod.claims if not claimant.node]
        if change > 0:
            self._claimants[key] = claimant
            self._waiting |= dict.fromkeys(awaited, claimant.pod)
        else:
            del self._claimants[key]
            for claim in awaited:
                self._waiting.pop(claim, None)
        self._changed()

    def update(self, failed: Collection[AnyMirror]) -> set[str]:
        """`failed` are the mirrors that may be out of date. Returns the names of the nodes to build again."""
        read = {each for each in self.by_kind.values() if each.version}
        complete = {each for each in read if each not in failed and not each.unreadable}
        if self._worked_out_for == (read, complete):
            return set()
        self._worked_out_for = read, complete
        self._devices = self._devices or Devices(self.slices.items.values())
        claimants = self._claimants.values()
        volumes = VolumeNeeds(self._storage(complete), claimants)
        devices = DeviceNeeds(
            self.device_claims.items,
            self.device_classes.items,
            self._devices,
            claimants,
            complete=complete >= {*self._for_devices, self.slices},
        )
        changed, pods = set(), {}
        for key, claimant in self._claimants.items():
            asked = Asked()
            volumes.add(claimant, asked)
            devices.add(claimant, asked)
            pods[key] = asked.applied_to(claimant.pod, waiting=not claimant.node)
            if pods[key] == self.pods.get(key):
                pods[key] = self.pods[key]
            elif claimant.node:
                changed.add(claimant.node)
        self.pods, self.affinities = pods, volumes.affinities if self.with_volumes and self.claims in read else None

        before, shared, by_node = self._equipment, volumes.uncounted(), self._devices.by_node
        self._equipment = {
            name: _Equipment(
                self.limits.items.get(name, {}),
                tuple(each.device for each in by_node.get(name, ())),
                tuple(n for n, each in enumerate(by_node.get(name, ())) if each.tainted or each.id in devices.taken),
                shared.get(name, ()),
            )
            for name in {*self.limits.items, *by_node, *shared}
        }
        return changed | {name for name in {*before, *self._equipment} if before.get(name) != self._equipment.get(name)}

    def equipped(self, node: Node) -> Node:
        if (found := self._equipment.get(node.name)) is None:
            return node
        amounts = {**found.limits, **Counter(DEVICES + device.driver for device in found.devices)}
        return structs.replace(
            node,
            capacity={**node.capacity, **amounts},
            # A node that has no allocatable resources yet is known by that.
            allocatable={**node.allocatable, **amounts} if node.allocatable else {},
            devices=found.devices,
            taken_devices=found.taken_devices,
            shared_volumes=found.shared_volumes,
        )

    def _storage(self, complete: Collection[AnyMirror]) -> Storage:
        return Storage(
            self.claims.items,
            self.volumes.items,
            self.classes.items,
            self.drivers.items,
            self.attachments.items.values(),
            has_all_claims=self.claims in complete,
            has_all_volumes=self.volumes in complete,
            has_all_classes=self.classes in complete,
        )

    def _changed(self, *change: Any) -> None:
        self._worked_out_for = None

    def _claim_changed(self, key: str, old: storage.VolumeClaim | None, new: storage.VolumeClaim | None) -> None:
        self._changed()
        if new and (old is None or new.bound > old.bound) and self.claims.version and key in self._waiting:
            self._on_claim(self._waiting[key])

    def _slice_changed(self, *change: Any) -> None:
        self._worked_out_for = self._devices = None
