"""AWS clients with timeouts, and the translation of AWS errors into ours."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

import boto3
import botocore.session
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError
from msgspec import Struct

from clusterman.aws.batching import Batcher
from clusterman.errors import ActionError, ClustermanError, ConfigError, ObservationError, UnconfirmedError

AWS_ERRORS: Final = (exceptions.BotoCoreError, exceptions.ClientError, ResponseParserError)
_CREDENTIAL_LOOKUP_ERRORS: Final = (exceptions.CredentialRetrievalError, exceptions.MetadataRetrievalError)
_NEVER_SENT: Final = (
    *_CREDENTIAL_LOOKUP_ERRORS,
    exceptions.EndpointConnectionError,
    exceptions.ConnectTimeoutError,
    exceptions.NoCredentialsError,
    exceptions.ParamValidationError,
)
_DENIALS: Final = ("AccessDenied", "UnauthorizedOperation")
# Besides the codes that contain "Throttl".
_THROTTLES: Final = (
    "BandwidthLimitExceeded",
    "LimitExceededException",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceeded",
    "RequestLimitExceeded",
    "SlowDown",
    "TooManyRequests",
)
_CREDENTIAL_RETRY_SECONDS: Final = 1
_BAD_KEYS: Final = ("AuthFailure", "InvalidClientTokenId", "ExpiredToken", "SignatureDoesNotMatch")


class CallLimits(Struct, frozen=True):
    connect_seconds: float = 5
    read_seconds: float = 15
    attempts: int = 3
    retry_mode: str = "standard"
    retry_timeouts: bool = True


RETRIED: Final = CallLimits()
ONCE: Final = CallLimits(attempts=1)


class Session:
    """Creates each client on first use."""

    def __init__(
        self, region: str | None, endpoint_url: str | None = None, access_key_file: Path | None = None
    ) -> None:
        self._region, self._endpoint_url, self._access_key_file = region, endpoint_url, access_key_file
        self._session: Any = None
        self._clients: dict[tuple[str, CallLimits, str | None], Any] = {}
        self._lock = threading.Lock()
        self._no_credentials_at: float | None = None
        self.batcher = Batcher(lambda error: code_of(error.__cause__ or error) == "ValidationError")

    def check(self) -> None:
        """Raises ConfigError if the settings cannot create a client. Sends no request."""
        with contextlib.suppress(*_CREDENTIAL_LOOKUP_ERRORS):  # the first call looks them up again
            self.client("autoscaling")

    @property
    def region(self) -> str:
        return self._region or str(self.client("ec2").meta.region_name)

    def client(self, service: str, limits: CallLimits = RETRIED, region: str | None = None) -> Any:
        """Pass `region` for a service that the session's own region may not have."""
        key = service, limits, region
        with self._lock:
            self._retry_credentials()
            if key not in self._clients:
                self._clients[key] = self._connect(*key)
            return self._clients[key]

    def close(self) -> None:
        with self._lock:
            for client in self._clients.values():
                client.close()

    def _retry_credentials(self) -> None:
        """botocore looks credentials up only when it creates a client. A client that found none never gets any."""
        if self._no_credentials_at is None or time.monotonic() - self._no_credentials_at < _CREDENTIAL_RETRY_SECONDS:
            return
        if self._session.get_credentials():
            self._clients, self._no_credentials_at = {}, None
        else:
            self._no_credentials_at = time.monotonic()

    def _new_session(self) -> Any:
        core = botocore.session.get_session()
        # For the clients that renew credentials. botocore's default timeout is a minute.
        core.set_default_client_config(
            Config(connect_timeout=RETRIED.connect_seconds, read_timeout=RETRIED.read_seconds)
        )
        return boto3.Session(botocore_session=core, region_name=self._region, **self._keys())

    def _connect(self, service: str, limits: CallLimits, region: str | None) -> Any:
        config = Config(
            connect_timeout=limits.connect_seconds,
            read_timeout=limits.read_seconds,
            retries={"mode": limits.retry_mode, "total_max_attempts": limits.attempts},
            max_pool_connections=16,
            user_agent_extra="clusterman",
        )
        endpoint = self._endpoint_url and self._endpoint_url.replace("{svc}", service)
        try:
            self._session = self._session or self._new_session()
            client = self._session.client(service, region_name=region, endpoint_url=endpoint, config=config)
            if self._no_credentials_at is None and not self._session.get_credentials():
                self._no_credentials_at = time.monotonic()
        except _CREDENTIAL_LOOKUP_ERRORS:
            raise  # a failed call, and not a bad setting
        except exceptions.NoRegionError:
            raise ConfigError("no AWS region is set; give the cluster an aws_region in the service file") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise ConfigError(f"the AWS settings cannot be used: {error}") from error
        if not limits.retry_timeouts:
            _stop_retrying_after(client, limits.read_seconds)
        return client

    def _keys(self) -> dict[str, str]:
        path = self._access_key_file
        if path is None or os.environ.get("AWS_PROFILE") or os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE"):
            return {}
        try:
            keys = json.loads(path.read_bytes())
            return {"aws_access_key_id": keys["accessKeyId"], "aws_secret_access_key": keys["secretAccessKey"]}
        except OSError as error:
            raise ConfigError(f"aws.access_key_file {path} cannot be read: {error.strerror}") from None
        except (ValueError, KeyError, TypeError):
            # The parser's message could quote the secret.
            raise ConfigError(f"aws.access_key_file {path} must be JSON with accessKeyId and secretAccessKey") from None


def _stop_retrying_after(client: Any, seconds: float) -> None:
    """botocore retries a request that got no reply, which would multiply the timeout by the number of attempts."""

    def start(context: dict[str, Any], **_: Any) -> None:
        context["retry_until"] = time.monotonic() + seconds

    def check(request_dict: dict[str, Any], caught_exception: Exception | None, **_: Any) -> None:
        if caught_exception and time.monotonic() >= request_dict["context"]["retry_until"]:
            raise caught_exception

    client.meta.events.register("before-call", start)
    client.meta.events.register("needs-retry", check)


@contextlib.contextmanager
def reading(what: str, kind: type[ClustermanError] = ObservationError) -> Iterator[None]:
    try:
        yield
    except AWS_ERRORS as error:
        raise kind(f"could not {what}: {describe(error)}") from error


@contextlib.contextmanager
def writing(what: str) -> Iterator[None]:
    try:
        yield
    except AWS_ERRORS as error:
        refused = isinstance(error, _NEVER_SENT) or 400 <= status_of(error) < 500 or is_throttle(error)
        raise (ActionError if refused else UnconfirmedError)(f"could not {what}: {describe(error)}") from error


def is_throttle(error: BaseException | None) -> bool:
    """AWS did not run a throttled request, whatever the HTTP status is. EC2 uses 503."""
    return "Throttl" in code_of(error) or code_of(error).startswith(_THROTTLES)


def is_denial(error: BaseException | None) -> bool:
    return code_of(error).startswith((*_DENIALS, *_BAD_KEYS))


def is_unimplemented(error: Exception, endpoint_url: str) -> bool:
    """Whether a stand-in for AWS, such as moto, lacks the call. From AWS itself, the same reply is a failure."""
    lacking = isinstance(error, ResponseParserError) or code_of(error) in ("500", "501")
    return lacking and ".amazonaws." not in endpoint_url


def code_of(error: BaseException | None) -> str:
    return str(error.response.get("Error", {}).get("Code", "")) if isinstance(error, exceptions.ClientError) else ""


def status_of(error: Exception) -> int:
    if isinstance(error, exceptions.ClientError):
        return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
    return 0


def describe(error: Exception) -> str:
    if isinstance(error, exceptions.NoCredentialsError):
        return "no AWS credentials were found; set AWS_PROFILE or the key variables, or attach a role"
    if isinstance(error, exceptions.EndpointConnectionError | exceptions.ConnectTimeoutError):
        return f"{error}; check the network, the region and aws.endpoint_url"
    if isinstance(error, ResponseParserError):
        return "the reply is not a valid AWS response; check aws.endpoint_url and any proxy"
    if isinstance(error, exceptions.ClientError):
        code = code_of(error)
        if code.startswith(_BAD_KEYS):
            # AWS's own message can quote the session token.
            return f"AWS answered {error.operation_name} with {code}; renew the credentials"
        message = f"AWS answered {error.operation_name} with {code}: {error.response.get('Error', {}).get('Message')}"
        return message + ("; allow that action in the IAM policy" if code.startswith(_DENIALS) else "")
    return str(error)
