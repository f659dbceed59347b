"""A CSV file as a spreadsheet saves it: any separator, a title above the header, and local numbers and dates."""

import csv
import io
import itertools
import math
import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Final, Literal

from dateutil import parser
from msgspec import Struct

from clusterman.errors import ConfigError
from clusterman.traces.files import read_text

_MAX_TITLE_ROWS: Final = 30
_BLANKS: Final = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_NUMBER: Final = re.compile(r"[+-]?[0-9.,]*[0-9][0-9.,]*(e[+-]?[0-9]+)?", re.IGNORECASE)
_MAYBE_GROUPED: Final = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_DAY_AND_MONTH: Final = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2\d{2,4}\b")
_COMPACT_DATE: Final = re.compile(r"20\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?")
_SPREADSHEET_EPOCH_DAYS: Final = 25_569


class Conventions(Struct, frozen=True):
    """Needed only where the file itself is ambiguous."""

    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal["point", "comma"] | None = None


class Table:
    def __init__(self, path: Path, names: Mapping[str, Sequence[str]], conventions: Conventions) -> None:
        """`names` holds each column's spellings, without case or punctuation. The first and one more are required."""
        self.path, self._conventions = path, conventions
        text = read_text(path)
        try:
            self._separator, header_line, self._positions, header = self._find_header(text, names)
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=self._separator, skipinitialspace=True)
            rows = [(reader.line_num, row) for row in reader if reader.line_num > header_line]
        except csv.Error as error:
            raise ConfigError(f"{path}: is not a CSV file: {error}") from None
        rows = [(line, row) for line, row in rows if row != header and _is_data(row)]
        for line, row in rows:
            if any(cell.strip() for cell in row[len(header) :]):
                raise self.error_at(
                    line, f"has {len(row)} cells under {len(header)} headings; quote any that hold a separator"
                )
        if not rows:
            raise ConfigError(f"{path}: has no rows under its header")
        unused = [cell.strip() for position, cell in enumerate(header) if position not in self._positions.values()]
        unused = [cell for cell in unused if re.search("cpu|core|mem|ram|disk|gpu", cell, re.IGNORECASE)]
        self.notes = (
            (f"these columns are not read: {', '.join(unused):.200}; see the names in the docs",) if unused else ()
        )
        self.lines, self._rows = [line for line, _ in rows], [row for _, row in rows]

    def __contains__(self, column: str) -> bool:
        return column in self._positions

    def error_at(self, line: int, message: str) -> ConfigError:
        return ConfigError(f"{self.path}: line {line}: {message}")

    def cells(self, column: str) -> list[str]:
        position = self._positions[column]
        return [_cleaned(row[position]) if position < len(row) else "" for row in self._rows]

    def numbers(self, column: str) -> list[float | None]:
        """Returns None for a blank cell. A negative number is an error."""
        texts = self._number_texts(column)
        mark = self._decimal_mark(column, texts)
        grouped = re.compile(rf"[+-]?[0-9]{{1,3}}(\{',' if mark == '.' else '.'}[0-9]{{2,3}})+(\{mark}[0-9]*)?")
        numbers: list[float | None] = []
        for line, text in zip(self.lines, texts, strict=True):
            if text.lower() in _BLANKS:
                numbers.append(None)
                continue
            other = "," if mark == "." else "."
            readable = (
                _NUMBER.fullmatch(text) and text.count(mark) < 2 and (other not in text or grouped.fullmatch(text))
            )
            number = float(text.replace(other, "").replace(mark, ".")) if readable else math.nan
            if not 0 <= number < 1e15:
                negative = number < 0 or re.fullmatch(r"\([0-9.,]+\)|[0-9.,]+-", text)
                raise self.error_at(
                    line, f"{column} is {text!r:.40}, " + ("which is negative" if negative else "not a plain number")
                )
            numbers.append(number)
        return numbers

    def times(self, column: str) -> list[float | None]:
        """Returns epoch seconds. A time with no zone is UTC."""
        texts = self.cells(column)
        filled = [text for text in self._number_texts(column) if text.lower() not in _BLANKS]
        if all(map(_COMPACT_DATE.fullmatch, filled)):
            texts = [f"{text[:8]}T{text[8:]}" if text[8:] else text for text in texts]
        elif all(_NUMBER.fullmatch(text) and not re.fullmatch(r"\d{1,2}\.\d{1,2}\.\d{2,4}.*", text) for text in filled):
            return _numeric_times(self.numbers(column))
        day_first = self._day_comes_first(texts)
        return [
            None if t.lower() in _BLANKS else self._time(line, t, day_first)
            for line, t in zip(self.lines, texts, strict=True)
        ]

    def _find_header(self, text: str, names: Mapping[str, Sequence[str]]) -> tuple[str, int, dict[str, int], list[str]]:
        first, *others = names
        for separator in ",;\t|":
            reader = csv.reader(io.StringIO(text[:100_000], newline=""), delimiter=separator, skipinitialspace=True)
            for row in itertools.islice(reader, _MAX_TITLE_ROWS):
                plain = [re.sub(r"[\W_]", "", _cleaned(cell).lower()) for cell in row]
                found = {
                    name: s
                    for name, spellings in names.items()
                    if (s := next((s for s in spellings if s in plain), None))
                }
                if first in found and len(found) > 1:
                    if twice := [spelling for spelling in found.values() if plain.count(spelling) > 1]:
                        raise self.error_at(reader.line_num, f"two columns are called {twice[0]}; keep one")
                    return separator, reader.line_num, {name: plain.index(s) for name, s in found.items()}, row
        raise ConfigError(
            f"{self.path}: has no header row with a column called {names[first][0]} and one of {', '.join(others)}"
        )

    def _number_texts(self, column: str) -> list[str]:
        return [re.sub(r"(?<=\d)[ '\u2019](?=\d{3}\b)", "", cell).replace("\u2212", "-") for cell in self.cells(column)]

    def _decimal_mark(self, column: str, texts: list[str]) -> str:
        if self._conventions.decimal:
            return "." if self._conventions.decimal == "point" else ","
        columns = itertools.chain([texts], (self._number_texts(other) for other in self._positions if other != column))
        for text in itertools.chain.from_iterable(columns):
            marks = re.findall("[.,]", text)
            if (
                marks
                and _NUMBER.fullmatch(text)
                and not _MAYBE_GROUPED.fullmatch(text)
                and not _DAY_AND_MONTH.match(text)
            ):
                return str(marks[-1]) if marks.count(marks[-1]) == 1 else ".,"[marks[-1] == "."]
        for line, text in zip(self.lines, texts, strict=True):
            if _MAYBE_GROUPED.fullmatch(text) and ("," in text or self._separator == ";"):
                raise self.error_at(
                    line, f"{text} may have a decimal mark or a thousands mark; pass --decimal point or comma"
                )
        return "."

    def _day_comes_first(self, texts: list[str]) -> bool:
        if self._conventions.date_order:
            return self._conventions.date_order == "dmy"
        dates = [(line, m) for line, text in zip(self.lines, texts, strict=True) if (m := _DAY_AND_MONTH.match(text))]
        for line, date in dates:
            if re.fullmatch(r"\d\d-\d\d-\d\d", date[0]):
                raise self.error_at(
                    line, f"the date {date[0]} is ambiguous; write the year in full, or pass --date-order"
                )
            if date[2] == "." or int(date[1]) > 12 or int(date[3]) > 12:
                return int(date[3]) <= 12
        for line, date in dates:
            if int(date[1]) != int(date[3]):
                raise self.error_at(line, f"the date {date[0]} is ambiguous; pass --date-order dmy or mdy")
        return False

    def _time(self, line: int, text: str, day_first: bool) -> float:
        try:
            try:
                time = datetime.fromisoformat(text)
            except ValueError:
                # dateutil reads GMT+2 as two hours behind.
                text = re.sub(r"(GMT|UTC)\s*(?=[+-]\d)", "", text)
                date = _DAY_AND_MONTH.match(text)
                # dateutil would quietly swap an impossible month, ignore a zone, or take what is missing from today.
                if not re.search(r"\d{4}|\d+[/.-]\w+[/.-]\d+", text) or (
                    date and int(date[3 if day_first else 1]) > 12
                ):
                    raise
                with warnings.catch_warnings(action="error"):
                    time = parser.parse(
                        text, default=datetime(1, 1, 1, tzinfo=UTC), dayfirst=day_first and date is not None
                    )
            if time.year < 1970:
                raise ValueError
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError, Warning):
            raise self.error_at(
                line, f"{text!r:.60} is not a time like the others; 2026-03-01T08:00:00Z always works"
            ) from None


def _cleaned(cell: str) -> str:
    if not cell.isascii():
        cell = "".join(c for c in unicodedata.normalize("NFKC", cell) if unicodedata.category(c) != "Cf")
    return cell.strip().removeprefix("'")


def _is_data(row: list[str]) -> bool:
    first = next((cell.strip().lower() for cell in row if cell.strip()), "#")
    return (
        not first.startswith(("# ", "```"))
        and first != "#"
        and first.rstrip(":") not in ("total", "totals", "sum", "grand total", "\x1a")
    )


def _numeric_times(numbers: list[float | None]) -> list[float | None]:
    """Epoch milliseconds, a spreadsheet's day numbers, or else seconds."""
    known = [number for number in numbers if number is not None]
    if known and min(known) > 1e11:
        return [None if number is None else number / 1000 for number in numbers]
    if known and 30_000 < min(known) <= max(known) < 80_000 and max(known) - min(known) < 8 * len(known):
        return [None if number is None else round((number - _SPREADSHEET_EPOCH_DAYS) * 86400) for number in numbers]
    return numbers
