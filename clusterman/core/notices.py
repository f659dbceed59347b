"""Word, from a queue, that an instance is going or should go."""

from enum import StrEnum

from msgspec import Struct


class Kind(StrEnum):
    SPOT = "spot_warning"
    REBALANCE = "rebalance_recommendation"
    HOOK = "lifecycle_hook"
    DRAIN = "drain_request"  # from Clusterman's drain or termination queue
    TEST = "test_notification"


class Hook(Struct, frozen=True):
    """Holds a terminating instance until it is completed."""

    name: str
    token: str | None


class Notice(Struct, frozen=True):
    kind: Kind
    instance_id: str
    time: float
    group: str | None = None
    hook: Hook | None = None


class Message(Struct, frozen=True, kw_only=True):
    id: str
    receipt: str
    sent: float
    notice: Notice | None = None
    fault: str = ""  # why it has no notice
