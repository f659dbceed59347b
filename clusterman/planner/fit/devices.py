"""Choosing one node's devices for a pod's claims, as the scheduler's allocator does: the first that work."""

from collections.abc import Mapping, Sequence, Set
from typing import Final

from clusterman.core.cel.selecting import Match, match
from clusterman.core.devices import Alternatives, Device, DeviceRequest

_MOST_STEPS: Final = 5000  # the search is exponential at worst. Beyond this, the pod is taken not to fit
_MOST_DEVICES: Final = 128  # for one pod. The API allows 32 for each claim
_Agreed = Mapping[int, object]  # by constraint: the value that its devices have so far
_Chosen = tuple[tuple[int, bool], ...]  # each device's position, and whether it is taken from other pods


class Inventory:
    """A node's devices. They are known by their positions."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self._devices = devices
        self.drivers = {device.driver for device in devices}
        self._matching: dict[tuple[str, ...], list[int]] = {}
        self._steps = 0

    def allocate(self, requests: Sequence[Alternatives], taken: Set[int]) -> list[int] | None:
        """The devices that the requests would take, or None if they cannot be met."""
        self._steps = 0
        chosen = self._meet(requests, taken, (), {})
        return None if chosen is None else [position for position, takes in chosen if takes]

    def _meet(
        self, requests: Sequence[Alternatives], taken: Set[int], chosen: _Chosen, agreed: _Agreed
    ) -> _Chosen | None:
        if not requests:
            return chosen
        mine = {position for position, _ in chosen}
        for request in requests[0]:
            matching = self._matches(request)
            free = [each for each in matching if each not in mine and (request.admin or each not in taken)]
            count = max(len(matching), 1) if request.count is None else request.count
            if (found := self._pick(request, free, count, requests[1:], taken, chosen, agreed)) is not None:
                return found
        return None

    def _pick(
        self,
        request: DeviceRequest,
        free: list[int],
        count: int,
        rest: Sequence[Alternatives],
        taken: Set[int],
        chosen: _Chosen,
        agreed: _Agreed,
    ) -> _Chosen | None:
        if not count:
            return self._meet(rest, taken, chosen, agreed)
        for at in range(len(free) - count + 1):
            self._steps += 1
            if self._steps > _MOST_STEPS or len(chosen) >= _MOST_DEVICES:
                break
            if (now := _agreement(request, self._devices[free[at]], agreed)) is None:
                continue
            later = [each for each in free[at + 1 :] if _agreement(request, self._devices[each], now) is not None]
            found = self._pick(request, later, count - 1, rest, taken, (*chosen, (free[at], not request.admin)), now)
            if found is not None:
                return found
        return None

    def _matches(self, request: DeviceRequest) -> list[int]:
        """A selector that we cannot evaluate matches. Only a pending pod has one, since a running one is not moved."""
        if (found := self._matching.get(request.selectors)) is None:
            found = self._matching[request.selectors] = [
                position
                for position, device in enumerate(self._devices)
                if match(request.selectors, device) in (Match.YES, Match.UNKNOWN)
            ]
        return found


def _agreement(request: DeviceRequest, device: Device, agreed: _Agreed) -> _Agreed | None:
    """None if the device breaks a constraint."""
    for number, attribute in request.constraints:
        plain = device.attributes.get(attribute)
        value = (type(plain), plain, device.versions.get(attribute))
        if value[1:] == (None, None) or agreed.get(number, value) != value:
            return None
        agreed = {**agreed, number: value}
    return agreed
