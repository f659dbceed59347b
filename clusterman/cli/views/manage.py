"""What `clusterman manage` shows and asks."""

import sys
from collections.abc import Iterable

from msgspec import Struct

from clusterman.cli.views.output import print_json, say, warn
from clusterman.cli.views.record import print_record
from clusterman.core.record import Record
from clusterman.core.wording import count, printable


class Dialog(Struct, frozen=True, kw_only=True):
    dry_run: bool
    yes: bool
    as_json: bool

    def preview(self, record: Record, as_json: object, warnings: Iterable[str], note: str = "preview") -> None:
        if self.as_json and self.dry_run:
            print_json(as_json)
        elif not (self.as_json and self.yes):
            shown = None if self.dry_run and note == "preview" else note
            print_record(record, shown, file=sys.stderr if self.as_json else None)
        warn(*warnings)

    def confirm(self, question: str) -> bool:
        if self.yes:
            return True
        print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline()
        if answer.strip().lower() in ("y", "yes"):
            return True
        print("nothing was changed" if answer else "\nno answer came; pass --yes to go ahead", file=sys.stderr)
        return False

    def result(self, record: Record, unfinished: int) -> None:
        if self.as_json:
            print_json(record)
        elif record.current_target is None:
            print_record(record)
        else:
            shortfall = f"; {count(unfinished, 'action')} did not finish" if unfinished else ""
            say(f"{record.cluster}/{record.pool}: {record.headline}{shortfall}")
