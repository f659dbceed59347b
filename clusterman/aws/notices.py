"""The messages that EventBridge, lifecycle hooks and Clusterman put on a queue."""

import contextlib
from datetime import datetime
from typing import Any, Final

import msgspec

from clusterman.core.notices import Hook, Kind, Notice

_EVENTS: Final = {
    "EC2 Spot Instance Interruption Warning": Kind.SPOT,
    "EC2 Instance Rebalance Recommendation": Kind.REBALANCE,
}
# An event that seems older than this on arrival has the wrong time.
_LONGEST_DELIVERY_SECONDS: Final = 600


class _Body(msgspec.Struct):
    """Every form's fields. An event's `detail` has those of a hook's own notification."""

    sns_type: str = msgspec.field(default="", name="Type")
    sns_message: str = msgspec.field(default="", name="Message")
    event: str = msgspec.field(default="", name="detail-type")
    time: Any = None
    detail: "_Body | None" = None
    warned: str = msgspec.field(default="", name="instance-id")

    test: str = msgspec.field(default="", name="Event")
    transition: str = msgspec.field(default="", name="LifecycleTransition")
    hooked: str = msgspec.field(default="", name="EC2InstanceId")
    group: str = msgspec.field(default="", name="AutoScalingGroupName")
    hook: str = msgspec.field(default="", name="LifecycleHookName")
    token: str | None = msgspec.field(default=None, name="LifecycleActionToken")

    instance_id: str = ""
    group_id: str | None = None
    termination_reason: str | None = None
    draining_start_time: Any = None


def notice_in(text: str, sent: float, *, requests: bool) -> Notice:
    """`requests` says that the queue may ask for terminations. Raises ValueError, which never quotes the text."""
    body = _decoded(text)
    if body.sns_type == "Notification":
        body = _decoded(body.sns_message)
    detail, time = body.detail or body, _time(body.time, sent)
    if body.test == "autoscaling:TEST_NOTIFICATION":
        return Notice(Kind.TEST, "", time, body.group)
    if detail.transition == "autoscaling:EC2_INSTANCE_TERMINATING" and detail.hooked and detail.group and detail.hook:
        return Notice(Kind.HOOK, detail.hooked, time, detail.group, Hook(detail.hook, detail.token))
    # Clusterman's warnings need not name their type.
    if detail.warned and (not body.event or body.event in _EVENTS):
        return Notice(_EVENTS.get(body.event, Kind.SPOT), detail.warned, time)
    if body.instance_id and requests:
        kind = Kind.SPOT if body.termination_reason == "spot interruption" else Kind.DRAIN
        return Notice(kind, body.instance_id, _time(body.draining_start_time, sent), body.group_id)
    raise ValueError("it is no spot warning, rebalance recommendation or termination hook" + ", nor a drain" * requests)


def _decoded(text: str) -> _Body:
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
