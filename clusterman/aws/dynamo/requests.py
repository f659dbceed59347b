"""Requests to DynamoDB, with paging, back-off, and a limit on how long a cycle can be kept waiting."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, Final

from botocore import exceptions
from msgspec import Struct

from clusterman.aws.dynamo.layout import Item
from clusterman.aws.session import AWS_ERRORS, Session, code_of, describe, status_of
from clusterman.bounded import Bounded
from clusterman.errors import ConfigError, StorageError
from clusterman.ports import Clock

_BATCH: Final = 25
_FIRST_DELAY_SECONDS: Final = 0.05
_THROTTLED: Final = ("ProvisionedThroughputExceeded", "Throttling", "RequestLimitExceeded")


class RetryPolicy(Struct, frozen=True):
    seconds: float  # for one request
    attempts: int
    rest_seconds: float  # for which a table that failed is not asked again


IN_A_CYCLE: Final = RetryPolicy(seconds=3, attempts=4, rest_seconds=10)
IN_BULK: Final = RetryPolicy(seconds=20, attempts=8, rest_seconds=0)


class Tables:
    """The state table and the metrics tables, which may have credentials of their own."""

    def __init__(
        self, state_table: str, session: Session, metrics_session: Session, clock: Clock, patience: RetryPolicy
    ) -> None:
        self.state_table, self._session, self._metrics_session = state_table, session, metrics_session
        self._clock, self._patience = clock, patience
        self._failures: dict[str | None, tuple[float, str]] = {}  # by table; None stands for every metrics table

    def session_for(self, table: str) -> Session:
        return self._session if table == self.state_table else self._metrics_session

    def call(self, table: str, operation: str, **parameters: Any) -> Any:
        return self._send(table, operation, {"TableName": table, **parameters})

    def items(self, table: str, operation: str, **parameters: Any) -> Iterator[Item]:
        """Of a query or a scan. A page is asked for only when it is needed."""
        while True:
            page = self.call(table, operation, **parameters)
            yield from page["Items"]
            if "LastEvaluatedKey" not in page:
                return
            parameters["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def put_all(self, table: str, items: Sequence[Item]) -> None:
        """No two may have one key."""
        for first in range(0, len(items), _BATCH):
            left, fruitless = [{"PutRequest": {"Item": item}} for item in items[first : first + _BATCH]], 0
            give_up_at = self._clock.now() + self._patience.seconds
            while left:
                reply = self._send(table, "batch_write_item", {"RequestItems": {table: left}})
                sent, left = len(left), reply.get("UnprocessedItems", {}).get(table, [])
                fruitless += len(left) == sent
                if left and (fruitless == self._patience.attempts or self._clock.now() > give_up_at):
                    raise self._rest(table, f"it left {len(left)} of a batch unwritten; raise its write capacity")
                if left:
                    self._clock.sleep(_FIRST_DELAY_SECONDS * 2**fruitless)

    def _send(self, table: str, operation: str, parameters: dict[str, Any]) -> Any:
        """Every request of ours is safe to send twice."""
        # Trouble with history never stops us from asking for the pause.
        for scope in (table,) if table == self.state_table else (table, None):
            when, cause = self._failures.get(scope, (0, ""))
            if cause and 0 <= self._clock.now() - when < self._patience.rest_seconds:
                raise unusable(table, cause)
        try:
            method = getattr(self.session_for(table).client("dynamodb", retry=False), operation)
        except ConfigError as error:
            raise unusable(table, str(error)) from error
        attempt = 0
        while True:
            try:
                # Unlike a socket's timeout, this also covers looking up the host and the credentials.
                return Bounded(self._patience.seconds)(functools.partial(method, **parameters))
            except TimeoutError:
                cause = f"no answer came in {self._patience.seconds:g} s; check the network and aws.endpoint_url"
                raise self._rest(table, cause, unreachable=True) from None
            except AWS_ERRORS as error:
                if code_of(error) == "ResourceNotFoundException":
                    cause = "it does not exist; check the region, or run `clusterman storage create-tables`"
                    raise unusable(table, cause) from error
                unreachable = not isinstance(error, exceptions.ClientError | exceptions.ParamValidationError)
                if not (unreachable or status_of(error) >= 500 or code_of(error).startswith(_THROTTLED)):
                    raise unusable(table, describe(error)) from error
                attempt += 1
                if attempt == self._patience.attempts or isinstance(error, exceptions.NoCredentialsError):
                    raise self._rest(table, describe(error), unreachable=unreachable) from error
            self._clock.sleep(_FIRST_DELAY_SECONDS * 2 ** (attempt - 1))

    def _rest(self, table: str, cause: str, *, unreachable: bool = False) -> StorageError:
        for scope in (table, None) if unreachable else (table,):
            self._failures[scope] = self._clock.now(), cause
        return unusable(table, cause)


def unusable(table: str, cause: str) -> StorageError:
    return StorageError(f"the DynamoDB table {table} cannot be used: {cause}")
