"""Which offerings an error of CreateFleet applies to, and for how long to avoid them."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Final, NamedTuple

from clusterman.core.offerings import Market, Offering, Unavailable

_CAPACITY_SECONDS: Final = 180
_LIMIT_SECONDS: Final = 300
_UNSUPPORTED_SECONDS: Final = 1800
_CAPACITY: Final = (
    "InsufficientInstanceCapacity",
    "InsufficientCapacity",
    "UnfulfillableCapacity",
    "ReservationCapacityExceeded",
    "SpotMaxPriceTooLow",
)
_VCPU_QUOTAS: Final = ("VcpuLimitExceeded", "MaxSpotInstanceCountExceeded")
_WHOLE_MARKET: Final = ("MaxFleetCountExceeded", "InstanceLimitExceeded")
_WHOLE_ZONE: Final = ("InsufficientFreeAddressesInSubnet", "InvalidSubnetID.NotFound")
_NO_SPOT_ROLE: Final = "AuthFailure.ServiceLinkedRoleCreationNotPermitted"
SHORTFALLS: Final = (*_CAPACITY, *_VCPU_QUOTAS, *_WHOLE_MARKET, *_WHOLE_ZONE, _NO_SPOT_ROLE, "Unsupported")
# No other offering would do better: these are about the caller, the template or the request.
_REFUSALS: Final = (
    "RequestLimitExceeded",
    "Throttl",
    "UnauthorizedOperation",
    "AccessDenied",
    "AuthFailure",
    "InvalidAMIID",
    "InvalidLaunchTemplate",
    "InvalidGroup",
    "InvalidKeyPair",
    "TagLimitExceeded",
    "PendingVerification",
    "Blocked",
)
# EC2 has one vCPU quota for each of these series in each market, and one for all the others together.
_QUOTAS: Final = {series: series for series in ("dl", "f", "g", "hpc", "inf", "mac", "p", "trn", "u", "x")}
_SHARED_QUOTAS: Final = {"vt": "g", "gr": "g"}


class FleetError(NamedTuple):
    code: str
    message: str
    offering: Offering | None  # None if the error is about the whole request

    def __str__(self) -> str:
        return f"AWS answered CreateFleet with {self.code}: {self.message}"

    @property
    def is_refusal(self) -> bool:
        return self.code not in SHORTFALLS and (self.code.startswith(_REFUSALS) or self.offering is None)


def unavailable_after(
    errors: Iterable[FleetError], choices: Sequence[Offering], offerings: Sequence[Offering], cpus: Callable[[str], int]
) -> tuple[Unavailable, ...]:
    """`choices` were in the request. `offerings` are all that the group has. `cpus` gives a type's size."""
    found: dict[str, Unavailable] = {}
    for error in errors:
        if not error.is_refusal:
            named = [error.offering] if error.offering else choices
            others, seconds = _reach(error.code, named, offerings, cpus)
            cause = error.code if error.code in SHORTFALLS else f"{error.code}: {error.message:.150}"
            for offering in (*named, *others):
                found.setdefault(offering.key, Unavailable(offering.key, cause, seconds))
    return tuple(found.values())


def _reach(
    code: str, named: Sequence[Offering], offerings: Sequence[Offering], cpus: Callable[[str], int]
) -> tuple[list[Offering], float]:
    """Returns the other offerings that would get the same error, and how long it is likely to last."""
    market = named[0].market
    if code in _VCPU_QUOTAS:
        # A smaller type may still fit in the quota. The smallest one is last, so its size is kept.
        too_large = {_quota_of(name): cpus(name) for name in sorted((o.type for o in named), key=cpus, reverse=True)}
        # An unused reservation already counts against the quota, so it can still be launched.
        sharing = (each for each in offerings if each.market is market and not each.reserved)
        return [
            each for each in sharing if cpus(each.type) >= too_large.get(_quota_of(each.type), math.inf)
        ], _LIMIT_SECONDS
    if code in _WHOLE_ZONE:
        zones = {offering.zone for offering in named}
        return [each for each in offerings if each.zone in zones], _LIMIT_SECONDS
    if code in _WHOLE_MARKET or code == _NO_SPOT_ROLE:
        market = Market.SPOT if code == _NO_SPOT_ROLE else market
        return [each for each in offerings if each.market is market], _LIMIT_SECONDS
    return [], _UNSUPPORTED_SECONDS if code == "Unsupported" else _CAPACITY_SECONDS


def _quota_of(instance_type: str) -> str:
    series = re.split(r"[^a-z]", instance_type)[0]
    return _QUOTAS.get(series) or _SHARED_QUOTAS.get(series, "standard")
