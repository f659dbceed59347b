"""Reads the amounts and durations in a column. Nothing that is read here may be negative."""

import itertools
import re
from collections.abc import Iterator
from typing import Final

from clusterman.times import seconds_in
from clusterman.traces.columns import Column
from clusterman.traces.table import Table
from clusterman.traces.units import DURATION_UNITS, RESOURCE_UNITS, SIZE_UNITS, main_names

_LARGEST: Final = 1e20  # above epoch nanoseconds
_SIMPLE: Final = re.compile(r"[0-9]{1,19}(\.[0-9]+)?")
_NUMBER: Final = re.compile(r"[+-]?[0-9.,]*[0-9][.,]?(e[+-]?[0-9]+)?", re.IGNORECASE)
_WITH_UNIT: Final = re.compile(r"(.*\d) ?([a-z]+)", re.IGNORECASE)
_SPACED_THOUSANDS: Final = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_MAYBE_GROUPED: Final = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_DOTTED_DATE: Final = re.compile(r"\d{1,4}\.\d\d?\.\d{1,4}")
# By the decimal mark. Groups of two digits are Indian, as in 12,34,567.
_GROUPED: Final = {
    mark: re.compile(rf"[+-]?[1-9][0-9]{{0,2}}(\{other}[0-9]{{2,3}})*\{other}[0-9]{{3}}(\{mark}[0-9]*)?")
    for mark, other in (".,", ",.")
}
# As a spreadsheet, Slurm (1-02:00:00), Python (1 day, 2:00:00) or pandas writes it.
_CLOCK: Final = re.compile(r"(?:(\d{1,6})(?:-| days?,? ))?(\d{1,6}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
_ISO_DURATION: Final = re.compile(r"p(\d+d)?(?:t([\d.hms]+))?", re.IGNORECASE)


def read_amounts(table: Table, name: str) -> list[float | None]:
    """Returns a resource in cpus, MB or GPUs, and None for a blank cell. A cell may have a unit, as in 2Gi."""
    column, units = table.columns[name], RESOURCE_UNITS[name]
    parser, factor = NumberParser(table, column), units[column.unit] if column.unit else 1
    values: list[float | None] = []
    bare_row = unit_row = None
    for row, text in enumerate(column.cells):
        if not text:
            values.append(None)
        elif text[-1].isalpha() and (parts := _WITH_UNIT.fullmatch(text)):
            # In Kubernetes, m is a thousandth and M is a million.
            if parts[2].lower() not in units or parts[2] == ("m" if units is SIZE_UNITS else "M"):
                raise column.bad_cell(row, f"which has an unknown unit; use one of {main_names(units)}")
            values.append(parser.parse(row, parts[1]) * units[parts[2].lower()])
            unit_row = row
        else:
            values.append(value := parser.parse(row, text) * factor)
            bare_row = row if value and bare_row is None else bare_row
    if units is SIZE_UNITS and not column.unit and bare_row is not None and unit_row is not None:
        other = f"line {column.lines[unit_row]} has {column.cells[unit_row]}"
        raise column.bad_cell(bare_row, f"with no unit, but {other}; pass --unit {name}=bytes or --unit {name}=MB")
    return values


def read_durations(table: Table, name: str) -> list[float | None]:
    """Returns seconds, and None for a blank cell."""
    column = table.columns[name]
    parser, factor = NumberParser(table, column), DURATION_UNITS[column.unit] if column.unit else 1
    values: list[float | None] = []
    for row, text in enumerate(column.cells):
        if not text or is_number(text):
            values.append(parser.parse(row, text) * factor if text else None)
        elif (parts := _WITH_UNIT.fullmatch(text)) and is_number(parts[1]) and parts[2].lower() in DURATION_UNITS:
            values.append(parser.parse(row, parts[1]) * DURATION_UNITS[parts[2].lower()])
        elif (seconds := _spelled_duration(text)) is not None:
            values.append(seconds)
        elif re.fullmatch(r"\d+:\d\d", text):
            raise column.bad_cell(row, "which may be hours and minutes, or minutes and seconds; write it as H:MM:SS")
        else:
            raise column.bad_cell(row, "not a duration; write it like 1200, 20m or 00:20:00")
    return values


def clock_seconds(text: str) -> float | None:
    """Returns the length of a text such as 00:20:00, or None if it has another form."""
    if not (match := _CLOCK.fullmatch(text)):
        return None
    days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
    return days * 86400 + hours * 3600 + minutes * 60 + seconds


def is_number(text: str) -> bool:
    if _SIMPLE.fullmatch(text):
        return True
    return bool(_NUMBER.fullmatch(_without_spaces(text))) and not _DOTTED_DATE.fullmatch(text)


class NumberParser:
    """Parses the numbers of one column, all with the same decimal mark."""

    def __init__(self, table: Table, column: Column) -> None:
        self._column = column
        self._mark = _decimal_mark(table, column)

    def parse(self, row: int, text: str) -> float:
        mark = self._mark
        if mark == "." and _SIMPLE.fullmatch(text):
            return float(text)
        text, other = _without_spaces(text), "," if mark == "." else "."
        if not _NUMBER.fullmatch(text):
            negative = re.fullmatch(r"\([0-9.,]+\)|[0-9.,]+-", text)
            raise self._column.bad_cell(row, "which is negative" if negative else "not a plain number")
        if text.count(mark) > 1 or (other in text and not _GROUPED[mark].fullmatch(text)):
            raise self._column.bad_cell(row, f"not a plain number with {mark!r} as its decimal mark; see --decimal")
        number = float(text.replace(other, "").replace(mark, "."))
        if not 0 <= number < _LARGEST:
            raise self._column.bad_cell(row, "which is negative" if number < 0 else "not a plain number: too large")
        return number


def _decimal_mark(table: Table, column: Column) -> str:
    """Uses the option, or else the first number that can be read in only one way."""
    if table.conventions.decimal:
        return "." if table.conventions.decimal == "point" else ","
    own = _numbers_with_marks(column)
    if (first := next(own, None)) is None:
        return "."
    others = (_numbers_with_marks(other) for other in table.columns.values() if other is not column)
    for _, text in itertools.chain([first], own, *others):
        if not _MAYBE_GROUPED.fullmatch(text):
            marks: list[str] = re.findall("[.,]", text)
            return marks[-1] if marks.count(marks[-1]) == 1 else ".,"[marks[-1] == "."]
    for row, text in _numbers_with_marks(column):
        # Commas separate the cells only where the decimal mark is a point.
        if "," in text or table.separator != ",":
            raise column.error(
                row, f"{text} may have a decimal mark or a thousands mark; pass --decimal point or comma"
            )
    return "."


def _numbers_with_marks(column: Column) -> Iterator[tuple[int, str]]:
    for row, text in enumerate(column.cells):
        if "." in text or "," in text:
            number = parts[1] if (parts := _WITH_UNIT.fullmatch(text)) else text
            if is_number(number):
                yield row, _without_spaces(number)


def _spelled_duration(text: str) -> float | None:
    if iso := _ISO_DURATION.fullmatch(text):
        return seconds_in("".join(iso.groups("")))
    seconds = clock_seconds(text)
    return seconds_in(text) if seconds is None else seconds


def _without_spaces(text: str) -> str:
    return _SPACED_THOUSANDS.sub("", text).replace("\u2212", "-")
