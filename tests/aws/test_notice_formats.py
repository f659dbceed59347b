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
        json.dumps(SPOT | {"detail-type": "EC2 Instance State-change Notification"}),
        json.dumps(HOOK | {"LifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING"}),
        json.dumps(DRAIN),  # a queue of warnings cannot ask for a termination
    ],
    ids=range(8),
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match=r"^it (is not|cannot be read)"):
        notice_in(text, SENT, requests=False)
