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
# EC2 interrupts a spot instance two minutes after the warning.
_SPOT_NOTICE_SECONDS: Final = 120
# If an event seems older than this when it reaches the queue, its time is wrong.
_LONGEST_DELIVERY_SECONDS: Final = 600


class _Body(msgspec.Struct):
    """The fields of all formats. An event's `detail` has the same fields as a lifecycle hook's notification."""

    sns_type: str = msgspec.field(default="", name="Type")
    sns_message: str = msgspec.field(default="", name="Message")
    event: str = msgspec.field(default="", name="detail-type")
    time: Any = None
    detail: "_Body | None" = None
    warned_instance: str = msgspec.field(default="", name="instance-id")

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
    if body.instance_id and requests:
        kind = Kind.SPOT if body.termination_reason == "spot interruption" else Kind.DRAIN
        return _notice(kind, body.instance_id, _time(body.draining_start_time, sent), body.group_id)
    others = "termination hook or drain request" if requests else "or termination hook"
    raise ValueError(f"it is not a spot warning, rebalance recommendation, {others}")


def _notice(kind: Kind, instance_id: str, time: float, group: str | None = None) -> Notice:
    return Notice(kind, instance_id, time, group, deadline=time + _SPOT_NOTICE_SECONDS if kind is Kind.SPOT else None)


def _decode(text: str) -> _Body:
    try:
        return msgspec.json.decode(text, type=_Body)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it cannot be read: {error!s:.100}") from None


def _time(stated: object, sent: float) -> float:
    with contextlib.suppress(msgspec.ValidationError):
        time = msgspec.convert(stated, datetime)
        if time.tzinfo and 0 <= sent - time.timestamp() <= _LONGEST_DELIVERY_SECONDS:
            return time.timestamp()
    return sent
