"""SQS queues on moto, and the events that AWS puts on them."""

import json

import boto3

from tests.support.lab.aws import REGION

HOOK_REPLY = "<{0}Response><{0}Result/></{0}Response>"


class Queue:
    def __init__(self, aws, name):
        self._sqs = boto3.Session("testing", "testing", region_name=REGION).client("sqs", endpoint_url=aws.url)
        self.url = self._sqs.create_queue(QueueName=name)["QueueUrl"]

    def send(self, *bodies):
        texts = [body if isinstance(body, str) else json.dumps(body) for body in bodies]
        for start in range(0, len(texts), 10):
            entries = [{"Id": str(n), "MessageBody": text} for n, text in enumerate(texts[start : start + 10])]
            self._sqs.send_message_batch(QueueUrl=self.url, Entries=entries)

    def __len__(self):
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        counts = self._sqs.get_queue_attributes(QueueUrl=self.url, AttributeNames=names)["Attributes"]
        return sum(map(int, counts.values()))


def spot_warning(instance):
    detail = {"instance-id": instance, "instance-action": "terminate"}
    return {"source": "aws.ec2", "detail-type": "EC2 Spot Instance Interruption Warning", "detail": detail}


def lifecycle_hook(instance, group="workers"):
    detail = {
        "EC2InstanceId": instance,
        "AutoScalingGroupName": group,
        "LifecycleHookName": "drain",
        "LifecycleActionToken": "0" * 36,
        "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
    }
    return {"source": "aws.autoscaling", "detail-type": "EC2 Instance-terminate Lifecycle Action", "detail": detail}


def answer_hooks(door, on_completion=lambda parameters: None):
    """moto implements neither call."""

    def complete(parameters):
        on_completion(parameters)
        return 200, HOOK_REPLY.format("CompleteLifecycleAction")

    door.spoil["CompleteLifecycleAction"] = complete
    door.spoil["RecordLifecycleActionHeartbeat"] = lambda _: (200, HOOK_REPLY.format("RecordLifecycleActionHeartbeat"))
