"""Credentials, and the meaning of AWS's errors."""

import pytest
from botocore import credentials, exceptions

from clusterman.aws import session as session_module
from clusterman.aws.auto_scaling import describe_groups
from clusterman.aws.session import Session, writing
from clusterman.errors import ActionError, ObservationError, UnconfirmedError
from tests.support.lab.aws import REGION

THROTTLES = """Throttling ThrottlingException ThrottledException RequestThrottled RequestThrottledException
EC2ThrottledException RequestLimitExceeded TooManyRequestsException ProvisionedThroughputExceededException
BandwidthLimitExceeded LimitExceededException SlowDown PriorRequestNotComplete"""


@pytest.mark.parametrize(
    ("code", "expected"), [*((code, ActionError) for code in THROTTLES.split()), ("Unavailable", UnconfirmedError)]
)
def test_a_503_is_a_plain_refusal_only_if_it_is_a_throttle(code, expected):
    reply = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": 503}}
    with pytest.raises(ActionError) as raised, writing("resize"):
        raise exceptions.ClientError(reply, "ModifyFleet")
    assert type(raised.value) is expected


class Role(credentials.CredentialProvider):
    """Stands in for every source of credentials, so no metadata server is called."""

    METHOD = "role"

    def __init__(self, raises):
        self.raises, self.available, self.lookups = raises, False, 0

    def load(self):
        self.lookups += 1
        if self.available:
            return credentials.Credentials("testing", "testing")
        if self.raises:
            raise exceptions.CredentialRetrievalError(provider="role", error_msg="timed out")
        return None


@pytest.mark.parametrize("raises", [False, True], ids=["instance role", "container role"])
def test_credentials_that_are_missing_at_the_start_are_looked_up_again(moto, monkeypatch, raises):
    role = Role(raises)
    monkeypatch.setattr(
        credentials, "create_credential_resolver", lambda *_, **__: credentials.CredentialResolver([role])
    )
    monkeypatch.setattr(session_module, "_CREDENTIAL_RETRY_SECONDS", 0)
    moto.add_group("g")
    session = Session(REGION, moto.door.url)
    session.check()
    with pytest.raises(ObservationError, match="credentials"):
        describe_groups(session)

    role.available = True
    assert len(describe_groups(session)) == 1
    lookups = role.lookups
    describe_groups(session)
    assert role.lookups == lookups
