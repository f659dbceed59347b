"""Shortens the list of kept nodes in stored records, since it is almost the same in every cycle."""

import contextlib
from collections import Counter
from typing import Final

from msgspec import structs

from clusterman.core.record import RELIST_SECONDS, Record
from clusterman.errors import StorageError
from clusterman.ports import Store

_MAX_UNSUMMARISED: Final = 20
_EXAMPLES_PER_REASON: Final = 3
_MAX_RECALLED_RECORDS: Final = 120


class Summariser:
    """A kept node is named when its reason code changes, and once an hour after that. Otherwise it is only counted."""

    def __init__(self) -> None:
        self._named: dict[tuple[bool, str], tuple[str, float]] | None = None  # by (dry run, instance): code and time

    def store(self, record: Record, store: Store) -> None:
        if record.deletion_costs:
            record = structs.replace(record, deletion_costs=())
        if len(record.kept) > _MAX_UNSUMMARISED:
            record = self._summary(record, store)
        store.add_record(record)
        if self._named is not None:
            self._note(record, self._named)

    def _summary(self, record: Record, store: Store) -> Record:
        now, named = record.timestamp, self._named
        if named is None:
            # From cron, every cycle is a new process.
            named = {}
            with contextlib.suppress(StorageError):
                for earlier in store.records(now - RELIST_SECONDS, now, _MAX_RECALLED_RECORDS):
                    self._note(earlier, named)
        named = self._named = {key: last for key, last in named.items() if 0 <= now - last[1] < RELIST_SECONDS}
        kept, seen, omitted = [], Counter[str](), Counter[str]()
        for verdict in record.kept:
            code, last = str(verdict.reason.code), named.get((record.dry_run, verdict.instance_id))
            seen[code] += 1
            if seen[code] > _EXAMPLES_PER_REASON and last and last[0] == code:
                omitted[code] += 1
            else:
                kept.append(verdict)
        return structs.replace(record, kept=tuple(kept), kept_omitted=dict(omitted))

    @staticmethod
    def _note(record: Record, named: dict[tuple[bool, str], tuple[str, float]]) -> None:
        for verdict in record.kept:
            named[record.dry_run, verdict.instance_id] = verdict.reason.code, record.timestamp
