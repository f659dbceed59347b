import json

import pytest

from clusterman.aws.notices import notice_in
from clusterman.core.notices import Hook, Kind, Notice

SENT = 1_767_225_630.0  # 30 s after TIME
TIME = "2026-01-01T00:00:00Z"
SPOT = {"detail-type": "EC2 Spot Instance Interruption Warning", "time": TIME, "detail": {"instance-id": "i-1"}}
HOOK = {
    "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
    "EC2InstanceId": "i-1",
    "AutoScalingGroupName": "g",
    "LifecycleHookName": "h",
    "LifecycleActionToken": "t",
}
DRAIN = {"instance_id": "i-1", "hostname": "a", "group_id": "g", "ip": "10.0.0.1", "a new field": []}
RESERVATION = SPOT | {"detail-type": "EC2 Capacity Reservation Instance Interruption Warning"}
NO_ACTION = Notice(Kind.INFORMATION, "", SENT)


def health(*entities, **detail):
    listed = [{"entityValue": each} if isinstance(each, str) else each for each in entities]
    detail = {"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": listed, **detail}
    return {"detail-type": "AWS Health Event", "source": "aws.health", "resources": ["i-9"], "detail": detail}


@pytest.mark.parametrize(
    ("body", "notice"),
    [
        (SPOT, Notice(Kind.SPOT, "i-1", SENT - 30, deadline=SENT + 90)),
        (
            {"Type": "Notification", "Message": json.dumps(SPOT)},
            Notice(Kind.SPOT, "i-1", SENT - 30, deadline=SENT + 90),
        ),
        ({"detail": {"instance-id": "i-1"}}, Notice(Kind.SPOT, "i-1", SENT, deadline=SENT + 120)),
        (SPOT | {"time": "1970-01-01T00:00:00Z"}, Notice(Kind.SPOT, "i-1", SENT, deadline=SENT + 120)),
        (SPOT | {"time": 7}, Notice(Kind.SPOT, "i-1", SENT, deadline=SENT + 120)),
        (SPOT | {"detail-type": "EC2 Instance Rebalance Recommendation"}, Notice(Kind.REBALANCE, "i-1", SENT - 30)),
        (HOOK, Notice(Kind.HOOK, "i-1", SENT, "g", Hook("h", "t"))),
        (
            {"detail-type": "EC2 Instance-terminate Lifecycle Action", "detail": HOOK},
            Notice(Kind.HOOK, "i-1", SENT, "g", Hook("h", "t")),
        ),
        ({"Event": "autoscaling:TEST_NOTIFICATION", "AutoScalingGroupName": "g"}, Notice(Kind.TEST, "", SENT, "g")),
        (health("i-1", "vol-1", "i-2"), Notice(Kind.SCHEDULED, "i-1", SENT, others=("i-2",))),
        (health("arn:aws-cn:ec2:cn-north-1:1:instance/i-1"), Notice(Kind.SCHEDULED, "i-1", SENT)),
        (health(), Notice(Kind.SCHEDULED, "i-9", SENT)),
        (health({"entityValue": "i-1", "status": "RESOLVED"}), NO_ACTION),
        (health("i-1", statusCode="closed"), NO_ACTION),
        (health("i-1", eventTypeCategory="issue"), NO_ACTION),
        (health("i-1", service="RDS"), NO_ACTION),
        ({"detail-type": "EC2 Instance State-change Notification", "detail": {"instance-id": "i-1"}}, NO_ACTION),
        ({"detail-type": "Capacity Block Reservation Expiration Warning", "detail": {}}, NO_ACTION),
        (RESERVATION, Notice(Kind.RESERVATION, "i-1", SENT - 30, deadline=SENT + 90)),
        (
            RESERVATION | {"detail": {"instance-id": "i-1", "instance-termination-time": "2026-01-01T00:10:00Z"}},
            Notice(Kind.RESERVATION, "i-1", SENT - 30, deadline=SENT + 570),
        ),
        (DRAIN, Notice(Kind.DRAIN, "i-1", SENT, "g")),
        (DRAIN | {"termination_reason": "spot interruption"}, Notice(Kind.SPOT, "i-1", SENT, "g", deadline=SENT + 120)),
    ],
)
def test_formats(body, notice):
    assert notice_in(json.dumps(body), SENT, requests=True) == notice


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "{}",
        '{"detail":' * 50_000,
        json.dumps(SPOT | {"detail": {"instance-id": 7}}),
        json.dumps(SPOT | {"detail-type": "Order Placed"}),
        json.dumps(HOOK | {"LifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING"}),
        json.dumps(DRAIN),  # a queue of warnings cannot ask for a termination
    ],
    ids=range(8),
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match=r"^it (is not|cannot be read)"):
        notice_in(text, SENT, requests=False)
