"""Requests to DynamoDB, with a limit on how long a cycle can wait for them."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from email.utils import parsedate_to_datetime
from typing import Any, Final

from botocore import exceptions
from msgspec import Struct

from clusterman.aws.dynamo.layout import Item
from clusterman.aws.session import AWS_ERRORS, CallLimits, Session, code_of, describe, is_throttle, status_of
from clusterman.errors import ConfigError, StorageError
from clusterman.ports import Clock

_BATCH: Final = 25
_FIRST_DELAY_SECONDS: Final = 0.05


class RetryPolicy(Struct, frozen=True):
    seconds: float  # the timeout of one request
    attempts: int
    cooldown_seconds: float  # how long a table is not called after a failure


IN_A_CYCLE: Final = RetryPolicy(seconds=3, attempts=4, cooldown_seconds=10)
IN_BULK: Final = RetryPolicy(seconds=20, attempts=8, cooldown_seconds=0)


class Tables:
    """The state table and the metrics tables, which may have their own credentials. Every request is safe to retry."""

    def __init__(
        self,
        state_table: str,
        session: Session,
        metrics_session: Session,
        clock: Clock,
        policy: RetryPolicy,
        elapsed: Callable[[], float] = time.monotonic,
    ) -> None:
        self.state_table, self._session, self._metrics_session = state_table, session, metrics_session
        self._clock, self._policy, self._elapsed = clock, policy, elapsed
        self.server_time: float | None = None  # by DynamoDB's clock, in its latest reply to a query or scan
        # For DynamoDB, the legacy mode backs off from 50 ms. The standard mode would wait seconds after a throttle.
        self._limits = CallLimits(
            policy.seconds, policy.seconds, policy.attempts, retry_mode="legacy", retry_timeouts=False
        )
        self._failures: dict[str | None, tuple[float, str]] = {}  # by table; None stands for every metrics table

    def session_for(self, table: str) -> Session:
        return self._session if table == self.state_table else self._metrics_session

    def call(self, table: str, operation: str, **parameters: Any) -> Any:
        with self._client(table) as client:
            return getattr(client, operation)(TableName=table, **parameters)

    def items(self, table: str, operation: str, **parameters: Any) -> Iterator[Item]:
        """Returns the items of a query or a scan. Each page is requested only when it is needed."""
        with self._client(table) as client:
            for page in client.get_paginator(operation).paginate(TableName=table, **parameters):
                if "Items" not in page:
                    raise unusable(table, "the reply is not a valid AWS response; check aws.endpoint_url and any proxy")
                with contextlib.suppress(ValueError):
                    self.server_time = parsedate_to_datetime(
                        page["ResponseMetadata"]["HTTPHeaders"].get("date")
                    ).timestamp()
                yield from page["Items"]

    def put_all(self, table: str, items: Sequence[Item]) -> None:
        """The items must have different keys."""
        for first in range(0, len(items), _BATCH):
            self._put_batch(table, [{"PutRequest": {"Item": item}} for item in items[first : first + _BATCH]])

    def _put_batch(self, table: str, requests: list[Item]) -> None:
        """botocore does not retry unprocessed items, because they come in a successful reply."""
        give_up_at, without_progress = self._elapsed() + self._policy.seconds, 0
        while True:
            with self._client(table) as client:
                reply = client.batch_write_item(RequestItems={table: requests})
            sent, requests = len(requests), reply.get("UnprocessedItems", {}).get(table, [])
            if not requests:
                return
            without_progress += len(requests) == sent
            if without_progress == self._policy.attempts or self._elapsed() > give_up_at:
                raise self._cool_down(table, f"it left {len(requests)} of a batch unwritten; raise its write capacity")
            self._clock.sleep(_FIRST_DELAY_SECONDS * 2**without_progress)

    @contextlib.contextmanager
    def _client(self, table: str) -> Iterator[Any]:
        """Turns every failure into a StorageError."""
        # A problem with the metrics tables must never stop us from reading the pause.
        for scope in (table,) if table == self.state_table else (table, None):
            when, cause = self._failures.get(scope, (0, ""))
            if cause and self._elapsed() - when < self._policy.cooldown_seconds:
                raise unusable(table, cause)
        try:
            yield self.session_for(table).client("dynamodb", self._limits)
        except ConfigError as error:
            raise unusable(table, str(error)) from error
        except (exceptions.ConnectTimeoutError, exceptions.ReadTimeoutError) as error:
            cause = f"no answer came in {self._policy.seconds:g} s; check the network and aws.endpoint_url"
            raise self._cool_down(table, cause, unreachable=True) from error
        except AWS_ERRORS as error:
            if code_of(error) == "ResourceNotFoundException":
                cause = "it does not exist; check the region, or run `clusterman storage create-tables`"
                raise unusable(table, cause) from error
            unreachable = not isinstance(error, exceptions.ClientError | exceptions.ParamValidationError)
            if unreachable or status_of(error) >= 500 or is_throttle(error):
                raise self._cool_down(table, describe(error), unreachable=unreachable) from error
            raise unusable(table, describe(error)) from error

    def _cool_down(self, table: str, cause: str, *, unreachable: bool = False) -> StorageError:
        for scope in (table, None) if unreachable else (table,):
            self._failures[scope] = self._elapsed(), cause
        return unusable(table, cause)


def unusable(table: str, cause: str) -> StorageError:
    return StorageError(f"the DynamoDB table {table} cannot be used: {cause}")
