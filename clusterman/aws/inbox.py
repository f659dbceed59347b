"""An SQS queue of notices, and the lifecycle hooks that some notices refer to."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any, Final

from botocore.exceptions import ClientError

from clusterman.aws.notices import notice_in
from clusterman.aws.session import Session, code_of, reading, writing
from clusterman.core.notices import Message, Notice

_POLL_SECONDS: Final = 10  # within the client's read timeout
_BATCH: Final = 10


class SqsInbox:
    def __init__(self, session: Session, url: str, *, requests: bool = False) -> None:
        """`requests` is true for one of Clusterman's queues of instances to terminate."""
        self._session, self._url, self._requests = session, url, requests
        self.name = url.rstrip("/").rpartition("/")[2]

    def receive(self, hold_seconds: int) -> list[Message]:
        with reading(f"read the queue {self.name}"):
            reply = self._session.client("sqs").receive_message(
                QueueUrl=self._url,
                MaxNumberOfMessages=_BATCH,
                WaitTimeSeconds=_POLL_SECONDS,
                VisibilityTimeout=hold_seconds,
                MessageSystemAttributeNames=["SentTimestamp"],
            )
        return [self._message(entry) for entry in reply.get("Messages", ())]

    def hide(self, message: Message, seconds: int) -> None:
        with writing(f"postpone a message of {self.name}"):
            self._session.client("sqs").change_message_visibility(
                QueueUrl=self._url, ReceiptHandle=message.receipt, VisibilityTimeout=seconds
            )

    def delete(self, message: Message) -> None:
        with writing(f"delete a message of {self.name}"):
            self._session.client("sqs").delete_message(QueueUrl=self._url, ReceiptHandle=message.receipt)

    def prolong_hook(self, notice: Notice) -> None:
        with self._hook(notice, "extend") as action:
            self._session.client("autoscaling").record_lifecycle_action_heartbeat(**action)

    def complete_hook(self, notice: Notice) -> None:
        with self._hook(notice, "complete") as action:
            self._session.client("autoscaling").complete_lifecycle_action(**action, LifecycleActionResult="CONTINUE")

    @contextlib.contextmanager
    def _hook(self, notice: Notice, verb: str) -> Iterator[dict[str, str | None]]:
        assert notice.hook is not None
        action = {"AutoScalingGroupName": notice.group, "LifecycleHookName": notice.hook.name}
        action |= (
            {"LifecycleActionToken": notice.hook.token} if notice.hook.token else {"InstanceId": notice.instance_id}
        )
        with writing(f"{verb} the hook {notice.hook.name} of {notice.instance_id}"):
            try:
                yield action
            except ClientError as error:
                # The hook has timed out, or a duplicate message has already completed it.
                if code_of(error) != "ValidationError" or "no active lifecycle action" not in str(error).lower():
                    raise

    def _message(self, entry: dict[str, Any]) -> Message:
        stamp = entry.get("Attributes", {}).get("SentTimestamp")
        sent, notice, fault = int(stamp) / 1000 if stamp else time.time(), None, ""
        try:
            notice = notice_in(entry.get("Body", ""), sent, requests=self._requests)
        except ValueError as error:
            fault = str(error)
        return Message(id=entry["MessageId"], receipt=entry["ReceiptHandle"], sent=sent, notice=notice, fault=fault)
