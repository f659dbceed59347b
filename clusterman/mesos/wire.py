"""The parts of a master's replies that we read."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

_Amount = Annotated[float, Meta(ge=0, le=1e12)]
_Time = Annotated[float, Meta(ge=0, le=1e11)]


class Scalars(Struct, frozen=True):
    cpus: _Amount = 0
    mem: _Amount = 0
    disk: _Amount = 0
    gpus: _Amount = 0


class Disk(Struct):
    persistence: dict[str, Any] | None = None


class Reservation(Struct):
    disk: Disk | None = None


class Agent(Struct):
    id: str
    hostname: str
    pid: str
    resources: Scalars
    active: bool = True
    attributes: dict[str, Any] = {}
    registered_time: _Time = 0
    reregistered_time: _Time | None = None
    used_resources: Scalars | None = None  # absent in Mesos 0.22
    reserved_resources: dict[str, Scalars] = {}
    reserved_resources_full: dict[str, list[Reservation]] = {}


class RecoveredAgent(Struct):
    """An agent in the registry that has not registered since a failover. It has no pid and no usage."""

    id: str | dict[str, str]
    hostname: str


class Agents(Struct):
    slaves: list[Agent]
    recovered_slaves: list[RecoveredAgent] = []


class Status(Struct, gc=False):
    timestamp: _Time = 0


class Task(Struct):
    slave_id: str
    state: str
    id: str = ""
    name: str = ""
    executor_id: str = ""
    role: str = ""
    resources: Scalars = Scalars()
    statuses: list[Status] = []


class Executor(Struct):
    executor_id: str
    slave_id: str
    resources: Scalars = Scalars()


class Framework(Struct):
    id: str
    name: str
    tasks: list[Task]
    role: str = ""
    executors: list[Executor] | None = None  # absent in Mesos 0.22
    used_resources: Scalars = Scalars()


class Machine(Struct, frozen=True, order=True, omit_defaults=True):
    """Mesos treats two machines as the same only if both fields match. The hostname's case is ignored."""

    hostname: str = ""
    ip: str = ""

    def __post_init__(self) -> None:
        force_setattr(self, "hostname", self.hostname.lower())


class Nanoseconds(Struct):
    nanoseconds: int | float

    def __post_init__(self) -> None:
        if abs(self.nanoseconds) > 2**63:
            raise ValueError("the time is out of range")


class Unavailability(Struct):
    start: Nanoseconds
    duration: Nanoseconds | None = None  # None means no end


class Window(Struct):
    machine_ids: list[Machine]
    unavailability: Unavailability


class Schedule(Struct):
    windows: list[Window] = []


class MaintenanceStatus(Struct):
    down_machines: list[Machine] = []
