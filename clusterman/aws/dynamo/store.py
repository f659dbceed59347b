"""One pool's state and history, in tables that Clusterman can share."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Final, TypeVar

from clusterman.aws.dynamo import layout
from clusterman.aws.dynamo.layout import Item
from clusterman.aws.dynamo.requests import Tables, unusable
from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Point, Sample, pool_key
from clusterman.core.record import PoolId, Record
from clusterman.core.snapshot import Offset, Pause, in_force
from clusterman.core.stored import pack_memory, pack_record, unpack
from clusterman.ports import Clock

_T = TypeVar("_T")
_MAX_MEMORY_BYTES: Final = 400_000  # an item may have 409,600 bytes
_FUTURE_SECONDS: Final = 600
_RECORDS_TABLE: Final = layout.table_of(MetricType.METADATA)
_KEY_AND_TIME: Final = {"#key": "key", "#time": "timestamp"}  # both are reserved words


class DynamoStore:
    def __init__(
        self,
        tables: Tables,
        pool: PoolId,
        clock: Clock,
        *,
        records_days: float = 14,
        metrics_days: float = 90,
        leading: Callable[[], bool] = lambda: True,
    ) -> None:
        self._tables, self._pool, self._clock, self._leading = tables, pool, clock, leading
        self._records_days, self._metrics_days = records_days, metrics_days

    def pause(self, now: float) -> Pause | None:
        return in_force(self._state(layout.PAUSED, layout.pause_of), now)

    def set_pause(self, pause: Pause | None) -> None:
        self._set_state(layout.PAUSED, pause, layout.pause_item)

    def offset(self, now: float) -> Offset | None:
        return in_force(self._state(layout.OFFSET, layout.offset_of), now)

    def set_offset(self, offset: Offset | None) -> None:
        self._set_state(layout.OFFSET, offset, layout.offset_item)

    def memory(self) -> Memory:
        return self._state(layout.MEMORY, lambda item: unpack(layout.body_of(item), Memory)) or Memory()

    def save_memory(self, memory: Memory) -> None:
        self._set_state(layout.MEMORY, memory, lambda memory: {"body": {"B": pack_memory(memory, _MAX_MEMORY_BYTES)}})

    def add_record(self, record: Record) -> None:
        item = layout.record_item(self._pool, record.timestamp, pack_record(record), self._records_days)
        self._tables.call(_RECORDS_TABLE, "put_item", Item=item)

    def records(self, start: float, end: float, limit: int) -> list[Record]:
        if start > end or limit <= 0:
            return []
        span = layout.record_position(start, 0), layout.record_position(end, 2**32)
        key = pool_key(layout.RECORDS, self._pool)
        # Read one extra, because the newest may be just after `end`, within the same microsecond.
        items = self._between(_RECORDS_TABLE, key, *span, ScanIndexForward=False, Limit=min(limit + 1, 10_000))
        with _as_storage_error(_RECORDS_TABLE):
            unexpired = itertools.takewhile(lambda item: not self._has_expired(item), items)
            records = (unpack(layout.body_of(item), Record) for item in unexpired if not self._is_in_the_future(item))
            return list(itertools.islice((r for r in records if start <= r.timestamp <= end), limit))[::-1]

    def add_samples(self, samples: Iterable[Sample]) -> None:
        # DynamoDB refuses a batch that has a key twice.
        batches: dict[str, dict[tuple[str, int], Item]] = {}
        for sample in samples:
            with _as_storage_error(table := layout.table_of(sample.kind)):
                batches.setdefault(table, {})[sample.key, sample.time] = layout.sample_item(sample, self._metrics_days)
        for table, items in batches.items():
            self._tables.put_all(table, list(items.values()))

    def series(self, kind: MetricType, key: str, start: float, end: float) -> list[Point]:
        first, last = _whole_seconds(start, end)
        if first > last or layout.holds_records(kind, key):
            return []
        table = layout.table_of(kind)
        with _as_storage_error(table):
            items = self._between(table, key, layout.number(first), layout.number(last))
            return [layout.point_of(item) for item in items if not self._has_expired(item)]

    def metric_keys(self, kind: MetricType, prefix: str, start: float = 0, end: float = math.inf) -> list[str]:
        first, last = _whole_seconds(start, end)
        if first > last:
            return []
        table = layout.table_of(kind)
        if kind is MetricType.APP and "," in prefix:
            items = self._indexed(prefix.partition(",")[0], first, last)
        else:
            items = self._tables.items(
                table,
                "scan",
                ProjectionExpression=f"#key, #time, {layout.EXPIRY}",
                ExpressionAttributeNames=_KEY_AND_TIME,
            )
        with _as_storage_error(table):
            keys = {
                item["key"]["S"]
                for item in items
                if first <= layout.time_of(item) <= last and not self._has_expired(item)
            }
        return sorted(key for key in keys if key.startswith(prefix) and not layout.holds_records(kind, key))

    def _has_expired(self, item: Item) -> bool:
        """Both clocks must agree, so that a clock that jumps ahead does not hide the history."""
        return layout.has_expired(item, min(self._clock.now(), self._tables.server_time or math.inf))

    def _is_in_the_future(self, item: Item) -> bool:
        """A record that was written while the clock was far ahead must not be shown as the latest."""
        server_time = self._tables.server_time or math.inf
        return layout.time_of(item) > max(self._clock.now(), server_time) + _FUTURE_SECONDS

    def _indexed(self, app: str, first: int, last: int) -> Iterator[Item]:
        # The index sorts times as text, which is correct only for times with the same number of digits.
        low, high = (str(first), str(last)) if len(str(first)) == len(str(last)) else ("0", str(layout.LAST_SECOND))
        for partition in range(layout.PARTITIONS):
            yield from self._tables.items(
                layout.table_of(MetricType.APP),
                "query",
                IndexName=layout.INDEX,
                KeyConditionExpression="gsi_partition = :partition AND app_timestamp BETWEEN :low AND :high",
                ExpressionAttributeValues={
                    ":partition": layout.number(partition),
                    ":low": {"S": f"{app},{low}"},
                    ":high": {"S": f"{app},{high}"},
                },
            )

    def _between(self, table: str, key: str, first: Item, last: Item, **options: object) -> Iterator[Item]:
        return self._tables.items(
            table,
            "query",
            KeyConditionExpression="#key = :key AND #time BETWEEN :first AND :last",
            ExpressionAttributeNames=_KEY_AND_TIME,
            ExpressionAttributeValues={":key": {"S": key}, ":first": first, ":last": last},
            ConsistentRead=True,  # a signal reads what its own cycle has just written
            **options,
        )

    def _state(self, state: str, decode: Callable[[Item], _T]) -> _T | None:
        table = self._tables.state_table
        reply = self._tables.call(table, "get_item", Key=layout.state_key(state, self._pool), ConsistentRead=True)
        with _as_storage_error(table):
            return decode(reply["Item"]) if "Item" in reply else None

    def _set_state(self, state: str, value: _T | None, encode: Callable[[_T], Item]) -> None:
        table, key = self._tables.state_table, layout.state_key(state, self._pool)
        if not self._leading():
            raise unusable(table, "another replica may be the leader by now")
        if value is None:
            self._tables.call(table, "delete_item", Key=key)
        else:
            with _as_storage_error(table):
                self._tables.call(table, "put_item", Item=key | encode(value))


def _whole_seconds(start: float, end: float) -> tuple[int, int]:
    return math.ceil(max(start, 0)), math.floor(min(end, layout.LAST_SECOND))


@contextlib.contextmanager
def _as_storage_error(table: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise unusable(table, str(error)) from error
