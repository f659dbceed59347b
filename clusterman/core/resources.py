"""The two ways of counting resources.

Signals and sizing use four totals: cpus, mem and disk (MB of 10^6 bytes) and gpus. Fit counts as the
scheduler does, in whole millicores, bytes and devices under any name, so that a comparison is exact.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Final

from msgspec import Struct, structs

from clusterman.core.wording import count

RESOURCES: Final = ("cpus", "mem", "disk", "gpus")

CPU: Final = "cpu"
MEMORY: Final = "memory"
DISK: Final = "ephemeral-storage"
PODS: Final = "pods"
NVIDIA_GPU: Final = "nvidia.com/gpu"
AMD_GPU: Final = "amd.com/gpu"
# Each of these prefixes is followed by a driver's name.
ATTACH_SLOTS: Final = "attachable-volumes/"
DEVICES: Final = "devices/"
_NO_ATTACH_LIMIT: Final = 100_000  # more than a node's pods can use, and small enough for the solver

MB: Final = 1_000_000
TOLERANCE: Final = 1e-9
# Keeps every later product and quotient finite.
LARGEST_REQUEST: Final = 1e18

Amounts = Mapping[str, int]
Requests = tuple[tuple[str, int], ...]


class Resources(Struct, frozen=True):
    """An amount of each of the four totals."""

    cpus: float = 0.0
    mem: float = 0.0
    disk: float = 0.0
    gpus: float = 0.0

    @classmethod
    def of(cls, amounts: Amounts) -> "Resources":
        get = amounts.get
        return cls(get(CPU, 0) / 1000, get(MEMORY, 0) / MB, get(DISK, 0) / MB, get(NVIDIA_GPU, 0) + get(AMD_GPU, 0))

    @classmethod
    def total(cls, parts: Iterable["Resources"]) -> "Resources":
        cpus = mem = disk = gpus = 0.0
        for part in parts:
            cpus += part.cpus
            mem += part.mem
            disk += part.disk
            gpus += part.gpus
        return cls(cpus, mem, disk, gpus)

    def __getitem__(self, name: str) -> float:
        value: float = getattr(self, name)
        return value

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.cpus + other.cpus, self.mem + other.mem, self.disk + other.disk, self.gpus + other.gpus)

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(self.cpus - other.cpus, self.mem - other.mem, self.disk - other.disk, self.gpus - other.gpus)

    def __mul__(self, factor: float) -> "Resources":
        return Resources(self.cpus * factor, self.mem * factor, self.disk * factor, self.gpus * factor)

    def short_of(self, need: "Resources") -> list[str]:
        """The resources of which there is less than `need`, beyond float error."""
        amounts = zip(RESOURCES, structs.astuple(self), structs.astuple(need), strict=True)
        return [name for name, held, needed in amounts if needed > 0 and held < needed * (1 - TOLERANCE)]

    def amounts(self) -> dict[str, int]:
        amounts = {CPU: self.cpus * 1000, MEMORY: self.mem * MB, DISK: self.disk * MB, NVIDIA_GPU: self.gpus}
        return {name: round(amount) for name, amount in amounts.items() if amount}

    def capped(self, most: "Resources") -> "Resources":
        return Resources(*map(min, structs.astuple(self), structs.astuple(most)))

    def or_else(self, other: "Resources") -> "Resources":
        """Each resource from here, or from `other` where it is zero here."""
        return Resources(*(self[name] or other[name] for name in RESOURCES))


class Request(Struct, frozen=True):
    """What a signal asks for. None means no opinion; a request with no opinion at all holds the pool."""

    cpus: float | None = None
    mem: float | None = None
    disk: float | None = None
    gpus: float | None = None

    def __post_init__(self) -> None:
        for name in RESOURCES:
            value = getattr(self, name)
            if value is None:
                continue
            if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 <= value <= LARGEST_REQUEST:
                raise ValueError(f"{name} is {value!r:.40}; it must be null or a number from 0 to {LARGEST_REQUEST:g}")

    @classmethod
    def of(cls, resources: Resources) -> "Request":
        # Sums of floats can be slightly above or below zero.
        return cls(
            *[min(round(amount, 6), LARGEST_REQUEST) if amount > 0 else 0.0 for amount in structs.astuple(resources)]
        )

    def stated(self, excluded: Iterable[str] = ()) -> dict[str, float]:
        values = zip(RESOURCES, structs.astuple(self), strict=True)
        return {name: value for name, value in values if value is not None and name not in excluded}


def round_up(capacity: float) -> int:
    return math.ceil(capacity - min(abs(capacity) * TOLERANCE, 1e-3))


def add_to(total: dict[str, int], requests: Iterable[tuple[str, int]], times: int = 1) -> None:
    for name, amount in requests:
        total[name] = total.get(name, 0) + amount * times


def as_requests(amounts: Amounts) -> Requests:
    return tuple(sorted((name, amount) for name, amount in amounts.items() if amount > 0))


def offered(amounts: Amounts, name: str) -> int:
    """How much of a resource a node has. One that states no attach limit for a driver has no limit."""
    if (amount := amounts.get(name)) is not None:
        return amount
    return _NO_ATTACH_LIMIT if name.startswith(ATTACH_SLOTS) else 0


def is_extended(name: str) -> bool:
    """Whether a plugin or a driver advertises this resource, which it does some time after the node joins."""
    return "/" in name


def spell(name: str, amount: int) -> str:
    if name == CPU:
        return f"{amount / 1000:g} cpu"
    if name in (MEMORY, DISK) or name.startswith("hugepages-"):
        return f"{amount / MB:,.0f} MB of {name}"
    for prefix, noun in ((ATTACH_SLOTS, "attach slot"), (DEVICES, "device")):
        if name.startswith(prefix):
            return f"{count(amount, noun)} of {name.removeprefix(prefix)}"
    return f"{amount} {name}"
