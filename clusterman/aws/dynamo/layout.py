"""Clusterman's items, in DynamoDB's wire form. Our additions use attributes and keys that it never reads."""

import math
import zlib
from decimal import Decimal
from typing import Any, Final

from clusterman.core.metrics import MetricType, Point, Sample, pool_key
from clusterman.core.record import PoolId
from clusterman.core.snapshot import Offset, Pause

Item = dict[str, Any]

PAUSED: Final = "autoscaler_paused"
OFFSET: Final = "autoscaler_capacity_offset"
MEMORY: Final = "autoscaler_memory"
RECORDS: Final = "decision_records"
EXPIRY: Final = "expiration_timestamp"
INDEX: Final = "metrics_key_lookup"
PARTITIONS: Final = 10
LAST_SECOND: Final = 10**10 - 1
_OWN_ATTRIBUTES: Final = frozenset({"key", "timestamp", "value", EXPIRY, "gsi_partition", "app_timestamp"})
_MAX_KEY_BYTES: Final = 1000  # bytes; the index's range key, of at most 1,024, may hold all of it and a time
_DAY: Final = 86400


def table_of(kind: MetricType) -> str:
    return f"clusterman_{kind.value}"


def number(value: float) -> Item:
    if not abs(value) < 1e125:
        raise ValueError(f"{value} is beyond DynamoDB's numbers")
    # The smallest magnitude that DynamoDB accepts is 1e-130.
    return {"N": repr(float(value)).removesuffix(".0") if abs(value) > 1e-100 else "0"}


def has_expired(item: Item, now: float) -> bool:
    """DynamoDB may take days to delete an expired item."""
    return EXPIRY in item and now > _number_in(item, EXPIRY)


def state_key(state: str, pool: PoolId) -> Item:
    return {"state": {"S": state}, "entity": {"S": str(pool)}}


def pause_item(pause: Pause) -> Item:
    return {**_span_item(pause), "author": {"S": pause.author}, "reason": {"S": pause.reason}}


def pause_of(item: Item) -> Pause:
    try:
        return Pause(*_span_of(item), *(item.get(name, {}).get("S", "") for name in ("author", "reason")))
    except ValueError as error:
        return Pause(0, reason=str(error))  # an invalid pause still pauses the pool


def offset_item(offset: Offset) -> Item:
    return {**_span_item(offset), "offset": number(offset.weight)}


def offset_of(item: Item) -> Offset:
    return Offset(_number_in(item, "offset"), *_span_of(item))


def sample_item(sample: Sample, days: float) -> Item:
    key, value = sample.key, sample.value
    if not 0 < len(key.encode()) <= _MAX_KEY_BYTES or holds_records(sample.kind, key):
        raise ValueError(f"{key!r:.60} cannot name a metric; use 1 to {_MAX_KEY_BYTES:,} bytes, and not {RECORDS}")
    item = {"key": {"S": key}, "timestamp": number(sample.time), **_expiry(sample.time, days)}
    if sample.kind is MetricType.APP:
        # A hash spreads items as evenly as Clusterman's random choice, and a rewritten sample keeps its partition.
        item["gsi_partition"] = number(zlib.crc32(f"{key}{sample.time}".encode()) % PARTITIONS)
        item["app_timestamp"] = {"S": f"{key.partition(',')[0]},{sample.time}"}
    if isinstance(value, int | float):
        return {**item, "value": number(value)}
    entries = {name: number(amount) for name, amount in value.items()}
    # Only metadata may lack a `value`.
    if sample.kind is MetricType.METADATA and _OWN_ATTRIBUTES.isdisjoint(entries):
        return item | entries
    return {**item, "value": {"M": entries}}


def point_of(item: Item) -> Point:
    if "value" not in item:
        entries = {name: entry for name, entry in item.items() if name not in _OWN_ATTRIBUTES}
    elif (entries := item["value"].get("M")) is None:
        return time_of(item), _number_in(item, "value")
    return time_of(item), {name: _number_in(entries, name) for name in entries}


def time_of(item: Item) -> int:
    return int(_number_in(item, "timestamp"))


def holds_records(kind: MetricType, key: str) -> bool:
    return kind is MetricType.METADATA and key.startswith(f"{RECORDS}|")


def record_item(pool: PoolId, time: float, packed: bytes, days: float) -> Item:
    return {
        "key": {"S": pool_key(RECORDS, pool)},
        "timestamp": record_position(time, zlib.crc32(packed)),
        "body": {"B": packed},
        **_expiry(time, days),
    }


def record_position(time: float, checksum: int) -> Item:
    """Returns the time to the microsecond, then a checksum: simultaneous records differ, and a retry overwrites."""
    microseconds = math.floor(min(max(time, 0), LAST_SECOND) * 10**6)
    return {"N": f"{Decimal(f'{microseconds}{checksum:010}').scaleb(-16).normalize():f}"}


def body_of(item: Item) -> bytes:
    return bytes(item.get("body", {}).get("B", b""))


def _expiry(time: float, days: float) -> Item:
    end = time + days * _DAY
    return {EXPIRY: number(math.ceil(end))} if end <= LAST_SECOND else {}


def _span_item(setting: Pause | Offset) -> Item:
    """Clusterman's times are whole seconds. `manage` needs the exact time to recognise its own pause."""
    item = {}
    for name, time in (("timestamp", setting.since), (EXPIRY, setting.until)):
        if time is not None:
            item[name] = number(math.floor(time))
            if time % 1:
                item[f"exact_{name}"] = number(time)
    return item


def _span_of(item: Item) -> tuple[float, float | None]:
    def time(name: str) -> float | None:
        if name not in item or "NULL" in item[name]:
            return None
        whole = _number_in(item, name)
        exact = _number_in(item, f"exact_{name}") if f"exact_{name}" in item else whole
        # They differ if someone has edited the item.
        return exact if math.floor(exact) == whole else whole

    return time("timestamp") or 0, time(EXPIRY)


def _number_in(item: Item, name: str) -> float:
    if "N" not in item.get(name, {}):
        raise ValueError(f"an item's {name:.60} is not a number; fix or delete it")
    return float(item[name]["N"])
