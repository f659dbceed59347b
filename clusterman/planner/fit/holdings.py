"""What claims hold on one node, where counting is not enough: which devices, and which shared volumes."""

from collections import Counter
from collections.abc import Iterable, Sequence

from clusterman.core.devices import Alternatives, Device
from clusterman.core.pods import Claims, SharedVolume
from clusterman.core.resources import DEVICES, Amounts, Requests
from clusterman.core.selectors import Labels
from clusterman.planner.fit.devices import Inventory


class Holdings:
    def __init__(
        self,
        name: str,
        labels: Labels,
        devices: Sequence[Device],
        taken: Iterable[int],
        volumes: Iterable[SharedVolume],
    ) -> None:
        self._name, self._labels = name, labels
        self._inventory, self._taken, self._volumes = Inventory(devices), set(taken), set(volumes)
        self._undo: list[tuple[list[int], list[SharedVolume]]] = []

    def slots_for(self, claims: Claims) -> Requests:
        """For the pod's shared volumes that the node has not attached yet."""
        return _slots(volume for volume in claims.shared_volumes if volume not in self._volumes)

    def has_devices(self, claims: Claims, counted: Amounts, *, when_empty: bool = False) -> bool:
        return (
            self._inventory.allocate(self._described(claims, counted), set() if when_empty else self._taken) is not None
        )

    def take(self, claims: Claims, counted: Amounts) -> Requests:
        """Returns the attach slots that this uses, besides those in the pod's requests."""
        devices = self._inventory.allocate(self._described(claims, counted), self._taken) or []
        volumes = [volume for volume in claims.shared_volumes if volume not in self._volumes]
        self._taken.update(devices)
        self._volumes.update(volumes)
        self._undo.append((devices, volumes))
        return _slots(volumes)

    def give_back(self) -> Requests:
        """Undo the latest `take`, and return what it returned."""
        devices, volumes = self._undo.pop()
        self._taken.difference_update(devices)
        self._volumes.difference_update(volumes)
        return _slots(volumes)

    def _described(self, claims: Claims, counted: Amounts) -> Sequence[Alternatives]:
        """A new node's devices may be known only by their number. A pending pod may hope that they suit it."""
        if not claims.waiting:
            return claims.devices
        drivers = self._inventory.drivers
        return [
            options
            for options in claims.devices
            if not any(each.driver not in drivers and DEVICES + each.driver in counted for each in options)
            and not any(term.admits(self._name, self._labels) for term in options[0].reach)
        ]


def _slots(volumes: Iterable[SharedVolume]) -> Requests:
    return tuple(Counter(volume.slots for volume in volumes).items())
