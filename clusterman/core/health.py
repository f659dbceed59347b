"""What is wrong with a node, and for how long. This is a stored format: add fields with defaults, and change none."""

from typing import Final

from msgspec import Struct

READY: Final = "Ready"
UNREACHABLE: Final = "unreachable"  # its kubelet has stopped reporting
NOT_READY: Final = "NotReady"


class NodeCondition(Struct, frozen=True):
    type: str
    status: str
    changed: float = 0.0  # on the cluster's clock; 0 if unknown


class Unhealthy(Struct, frozen=True, omit_defaults=True):
    """Its times are sums of what the cycles have seen, so a wrong clock cannot make a node look long dead."""

    problem: str  # UNREACHABLE, NOT_READY, or a condition such as KernelReady=False
    changed: float  # as in NodeCondition. If it differs, the node has recovered in between.
    seconds: float = 0.0
    excused: float = 0.0  # the part of `seconds` up to the end of the last halt
    together: bool = False  # it was one of many that failed
