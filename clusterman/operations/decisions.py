"""Searching a pool's recorded decisions, for `history`."""

import itertools
import re
from collections.abc import Collection, Iterator

from msgspec import Struct

from clusterman.core.record import Record
from clusterman.history import records_backwards
from clusterman.planner.reports.why import node_in_plan, spellings
from clusterman.ports import Store


class Filter(Struct, frozen=True, kw_only=True):
    changes: bool
    failed: bool
    reason: str | None
    node: str | None
    dry_runs: bool | None

    def matches(self, record: Record) -> bool:
        return (
            (record.eventful or not self.changes)
            and not (self.failed and record.ok)
            and self.dry_runs in (None, record.dry_run)
            and (self.reason is None or self.reason.lower() in _codes(record))
            and (self.node is None or _mentions(record, self.node.removeprefix("node/")))
        )


class Found(Struct, frozen=True):
    records: list[Record]  # oldest first
    codes_seen: set[str]  # in every record that was read, to suggest when a reason matches nothing


def search(store: Store, start: float, end: float, limit: int, wanted: Filter) -> Found:
    """Finds the latest `limit` records that match."""
    seen = set[str]()

    def matching() -> Iterator[Record]:
        for record in records_backwards(store, start, end):
            seen.update(_codes(record))
            if wanted.matches(record):
                yield record

    return Found(list(itertools.islice(matching(), limit))[::-1], seen)


def merged(searches: Collection[Found], limit: int) -> Found:
    """The latest `limit` records of several pools."""
    records = sorted((record for found in searches for record in found.records), key=lambda record: record.timestamp)
    return Found(records[-limit:], set[str]().union(*(found.codes_seen for found in searches)))


def _codes(record: Record) -> set[str]:
    lists = (record.removals, record.kept, record.withdrawals, record.pending)
    reasons = (*record.reasons, *(entry.reason for entries in lists for entry in entries))
    return {reason.code for reason in reasons} | {node.code for node in record.expensive}


def _mentions(record: Record, name: str) -> bool:
    return node_in_plan(record, name) is not None or any(
        name in spellings(word, outcome.subject)
        for outcome in record.outcomes
        for word in re.findall(r"[\w.-]*\w", outcome.message)
    )
