"""Parses the messages that EventBridge, lifecycle hooks and Clusterman put on a queue."""

import contextlib
from datetime import datetime
from typing import Any, Final

import msgspec

from clusterman.core.notices import Hook, Kind, Notice

_EVENTS: Final = {
    "EC2 Spot Instance Interruption Warning": Kind.SPOT,
    "EC2 Instance Rebalance Recommendation": Kind.REBALANCE,
}
_RESERVATION_EVENTS: Final = (
    "EC2 Capacity Reservation Instance Interruption Warning",
    "EC2 Interruptible Capacity Reservation Instance Interruption Warning",
)
_HEALTH_EVENT: Final = "AWS Health Event"
# Rules that were written for other autoscalers also send events like these.
_INFORMATION: Final = ("EC2 Instance State-change", "AWS Health", "Capacity Reservation", "Capacity Block")
# EC2 interrupts a spot instance two minutes after the warning.
_SPOT_NOTICE_SECONDS: Final = 120
# If an event seems older than this when it reaches the queue, its time is wrong.
_LONGEST_DELIVERY_SECONDS: Final = 600


class _Entity(msgspec.Struct, rename="camel"):
    entity_value: str = ""
    status: str = ""


class _Body(msgspec.Struct):
    """The fields of all formats. An event's `detail` has the same fields as a lifecycle hook's notification."""

    sns_type: str = msgspec.field(default="", name="Type")
    sns_message: str = msgspec.field(default="", name="Message")
    event: str = msgspec.field(default="", name="detail-type")
    time: Any = None
    detail: "_Body | None" = None
    warned_instance: str = msgspec.field(default="", name="instance-id")
    termination_time: Any = msgspec.field(default=None, name="instance-termination-time")

    resources: Any = None
    category: str = msgspec.field(default="", name="eventTypeCategory")
    service: Any = None
    status: Any = msgspec.field(default=None, name="statusCode")
    entities: list[_Entity] | None = msgspec.field(default=None, name="affectedEntities")

    test: str = msgspec.field(default="", name="Event")
    transition: str = msgspec.field(default="", name="LifecycleTransition")
    hook_instance: str = msgspec.field(default="", name="EC2InstanceId")
    group: str = msgspec.field(default="", name="AutoScalingGroupName")
    hook: str = msgspec.field(default="", name="LifecycleHookName")
    token: str | None = msgspec.field(default=None, name="LifecycleActionToken")

    instance_id: str = ""
    group_id: str | None = None
    termination_reason: str | None = None
    draining_start_time: Any = None


def notice_in(text: str, sent: float, *, requests: bool) -> Notice:
    """Set `requests` if the queue may carry drain requests. Raises ValueError, whose message never quotes the text."""
    body = _decode(text)
    if body.sns_type == "Notification":
        body = _decode(body.sns_message)
    detail, time = body.detail or body, _time(body.time, sent)
    if body.test == "autoscaling:TEST_NOTIFICATION":
        return Notice(Kind.TEST, "", time, body.group)
    if (
        detail.transition == "autoscaling:EC2_INSTANCE_TERMINATING"
        and detail.hook_instance
        and detail.group
        and detail.hook
    ):
        return Notice(Kind.HOOK, detail.hook_instance, time, detail.group, Hook(detail.hook, detail.token))
    # Clusterman's warnings may have no type.
    if detail.warned_instance and (not body.event or body.event in _EVENTS):
        return _notice(_EVENTS.get(body.event, Kind.SPOT), detail.warned_instance, time)
    if body.event in _RESERVATION_EVENTS and detail.warned_instance:
        # AWS gives at least two minutes, and some of its examples state the time of the event here.
        deadline = max(_seconds(detail.termination_time) or 0, time + _SPOT_NOTICE_SECONDS)
        return Notice(Kind.RESERVATION, detail.warned_instance, time, deadline=deadline)
    if body.event == _HEALTH_EVENT and (instances := _scheduled_instances(body, detail)):
        return Notice(Kind.SCHEDULED, instances[0], time, others=instances[1:])
    if any(part in body.event for part in _INFORMATION):
        return Notice(Kind.INFORMATION, "", time)
    if body.instance_id and requests:
        kind = Kind.SPOT if body.termination_reason == "spot interruption" else Kind.DRAIN
        return _notice(kind, body.instance_id, _time(body.draining_start_time, sent), body.group_id)
    others = "termination hook or drain request" if requests else "or termination hook"
    raise ValueError(f"it is not a spot warning, rebalance recommendation, AWS Health event, {others}")


def _scheduled_instances(event: _Body, detail: _Body) -> tuple[str, ...]:
    if (detail.service, detail.category) != ("EC2", "scheduledChange") or detail.status == "closed":
        return ()
    names = [entity.entity_value for entity in detail.entities or () if entity.status != "RESOLVED"]
    if not detail.entities and isinstance(event.resources, list):
        names = list(map(str, event.resources))
    ids = (name.rpartition("/")[2] for name in names)  # a name is an id or an ARN
    return tuple(dict.fromkeys(each for each in ids if each.startswith("i-")))


def _notice(kind: Kind, instance_id: str, time: float, group: str | None = None) -> Notice:
    return Notice(kind, instance_id, time, group, deadline=time + _SPOT_NOTICE_SECONDS if kind is Kind.SPOT else None)


def _decode(text: str) -> _Body:
    try:
        return msgspec.json.decode(text, type=_Body)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it cannot be read: {error!s:.100}") from None


def _time(stated: object, sent: float) -> float:
    time = _seconds(stated)
    return time if time is not None and 0 <= sent - time <= _LONGEST_DELIVERY_SECONDS else sent


def _seconds(stated: object) -> float | None:
    with contextlib.suppress(msgspec.ValidationError):
        if (time := msgspec.convert(stated, datetime)).tzinfo:
            return time.timestamp()
    return None
