"""Notices from a queue that an instance will be terminated, or should be."""

from enum import StrEnum

from msgspec import Struct


class Kind(StrEnum):
    SPOT = "spot_warning"
    REBALANCE = "rebalance_recommendation"
    HOOK = "lifecycle_hook"
    DRAIN = "drain_request"  # from Clusterman's drain or termination queue
    RESERVATION = "reservation_warning"  # its capacity reservation is ending
    SCHEDULED = "scheduled_change"  # a retirement, stop or reboot, usually days from now
    INFORMATION = "other_event"  # of the cloud, and it needs no action
    TEST = "test_notification"


class Hook(Struct, frozen=True):
    """A lifecycle hook. The instance is not terminated until the hook is completed."""

    name: str
    token: str | None


class Notice(Struct, frozen=True):
    kind: Kind
    instance_id: str
    time: float
    group: str | None = None
    hook: Hook | None = None
    deadline: float | None = None  # when the cloud terminates the instance, if the notice implies a time
    others: tuple[str, ...] = ()  # a scheduled change may name more instances


class Message(Struct, frozen=True, kw_only=True):
    id: str
    receipt: str
    sent: float
    notice: Notice | None = None
    fault: str = ""  # why the message could not be read as a notice
