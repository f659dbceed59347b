"""What a group without a desired capacity can launch, and the requests to launch it."""

from enum import StrEnum

from msgspec import Struct


class Market(StrEnum):
    ON_DEMAND = "on-demand"
    SPOT = "spot"


class Offering(Struct, frozen=True, omit_defaults=True, gc=False):
    """One instance type, in one zone and one market."""

    type: str
    zone: str
    market: Market
    price: float | None = None  # for an hour; None if unknown
    reserved: int = 0  # unused instances in open capacity reservations, which are paid for already

    @property
    def key(self) -> str:
        return f"{self.type}/{self.zone}/{self.market}"


class Launch(Struct, frozen=True, kw_only=True):
    """A request for instances. Sending the same token again must launch nothing more."""

    token: str
    group: str
    count: int
    # All in one market, best first. Each can hold the pods that the first was chosen for.
    choices: tuple[Offering, ...]

    def __str__(self) -> str:
        first = self.choices[0]
        return f"{self.count} {first.type} ({first.market}, {first.zone})"


class Unavailable(Struct, frozen=True):
    """An offering that the cloud could not supply."""

    key: str
    cause: str
    seconds: float  # how long to avoid it
