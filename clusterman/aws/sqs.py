from clusterman.aws.session import Session, reading
from clusterman.errors import SignalError


def queue_depth(session: Session, url: str, *, in_flight: bool) -> int:
    names = ["ApproximateNumberOfMessages", *(["ApproximateNumberOfMessagesNotVisible"] if in_flight else [])]
    with reading("read the queue's depth", SignalError):
        attributes = session.client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=names)["Attributes"]
    return sum(int(attributes[name]) for name in names)
