"""Reads the times in a column, as epoch seconds. A time with no zone is UTC."""

import functools
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Final

from dateutil import parser

from clusterman.traces.columns import Column
from clusterman.traces.numbers import NumberParser, clock_seconds, is_number
from clusterman.traces.table import Table
from clusterman.traces.units import COMPACT_DATE, SPREADSHEET_DAYS, TIME_UNITS

LATEST_TIME: Final = 2**35
_SPREADSHEET_EPOCH_DAYS: Final = 25_569
_YEAR_2000, _YEAR_2100 = 946_684_800, 4_102_444_800
_COMPACT: Final = re.compile(r"20\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?")
_NUMERIC_DATE: Final = re.compile(r"(?<![\d:/.-])(\d\d?)([/.-]|\. )(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_YEAR_FIRST: Final = re.compile(r"\d{4}\D{1,2}\d\d?\D{1,2}\d\d?(?![\d:])(?<!:\d\d)|\d{8}")
_TIME_OF_DAY: Final = re.compile(
    r"(?<![\d:+])(\d\d?):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?(?:\s*([ap])\.?m\b\.?)?", re.IGNORECASE
)


def read_times(table: Table, *names: str) -> list[list[float | None]]:
    """Returns the times of each column, and None for a blank cell. All the columns are read by the same rule."""
    columns = [table.columns[name] for name in names]
    first = next((text for _, _, text in _filled(columns)), "0")
    if is_number(first):
        result = _numeric_times(table, columns)
    elif clock_seconds(first) is not None:
        result = _elapsed_times(columns)
    else:
        order = table.conventions.date_order or _date_order(columns)
        result = [[_date(c, row, text, order) if text else None for row, text in enumerate(c.cells)] for c in columns]
    for column, values in zip(columns, result, strict=True):
        for row, value in enumerate(values):
            if value and not 0 <= value < LATEST_TIME:
                raise column.bad_cell(row, f"which is outside the years 1970 to 3000; see --unit {column.name}=UNIT")
    return result


def _filled(columns: Sequence[Column]) -> Iterator[tuple[Column, int, str]]:
    return ((column, row, text) for column in columns for row, text in enumerate(column.cells) if text)


def _numeric_times(table: Table, columns: Sequence[Column]) -> list[list[float | None]]:
    numbers = []
    for column in columns:
        parse = NumberParser(table, column).parse
        numbers.append([parse(row, text) if text else None for row, text in enumerate(column.cells)])
    shared = next((column.unit for column in columns if column.unit), None) or _evident_unit(columns, numbers)
    return [_converted(column, each, column.unit or shared) for column, each in zip(columns, numbers, strict=True)]


def _evident_unit(columns: Sequence[Column], numbers: list[list[float | None]]) -> str:
    """Returns seconds, unless the numbers cannot be seconds. If they could also be dates, the user must choose."""
    known = [number for each in numbers for number in each if number is not None]
    if not known:
        return "seconds"
    low, high = min(known), max(known)
    column, row, _ = next(_filled(columns))
    is_date = bool(re.search(r"(?<![a-z])date", column.heading.lower()))
    if all(_COMPACT.fullmatch(text) for _, _, text in _filled(columns)):
        unit, meaning = COMPACT_DATE, "a date"
    elif 30_000 < low <= high < 80_000 and (is_date or high - low < 32 * len(known)):  # at least a row a month
        unit, meaning = SPREADSHEET_DAYS, "a spreadsheet's day number"
    else:
        fractions = ("milliseconds", "microseconds", "nanoseconds")
        return next((u for u in fractions if _YEAR_2000 < low * TIME_UNITS[u] < _YEAR_2100), "seconds")
    if is_date or low >= LATEST_TIME:
        return unit
    options = f"--unit {column.name}=seconds or --unit {column.name}={unit}"
    raise column.bad_cell(row, f"which is ambiguous: it may be seconds or {meaning}; pass {options}")


def _converted(column: Column, numbers: list[float | None], unit: str) -> list[float | None]:
    if unit == COMPACT_DATE:
        return [
            _date(column, row, f"{text[:8]}T{text[8:]:0<6}", "ymd") if text else None
            for row, text in enumerate(column.cells)
        ]
    if unit == SPREADSHEET_DAYS:
        return [None if n is None else round((n - _SPREADSHEET_EPOCH_DAYS) * 86400) for n in numbers]
    size = TIME_UNITS[unit]
    return numbers if size == 1 else [None if n is None else round(n * size, 6) for n in numbers]


def _elapsed_times(columns: Sequence[Column]) -> list[list[float | None]]:
    """Reads H:MM:SS as the time since the start of the trace."""
    result = [[clock_seconds(text) for text in column.cells] for column in columns]
    for column, row, text in _filled(columns):
        if clock_seconds(text) is None:
            raise column.bad_cell(row, "not H:MM:SS like the first time")
    previous = 0.0
    for row, value in enumerate(result[0]):
        if value is not None:
            if value < previous - 12 * 3600:
                raise columns[0].bad_cell(row, "which may be on the next day; add the date to each time")
            previous = value
    return result


def _date_order(columns: Sequence[Column]) -> str:
    """Returns the order of dates such as 03/04/2026, if one of them shows it."""
    dates: dict[str, tuple[Column, int, re.Match[str]]] = {}
    for column, row, text in _filled(columns):
        is_iso = text[4:5] == "-" and text[:4].isdigit()  # quicker than the search, and true of most files
        if not is_iso and (date := _NUMERIC_DATE.search(text)):
            dates.setdefault(date[0], (column, row, date))
    # If only the last number changes, it is probably the day.
    firsts, lasts = ({date[part] for _, _, date in dates.values()} for part in (1, 4))
    for column, row, date in dates.values():
        if len(date[1]) == len(date[4]) == 2 and int(date[3]) <= 12 and (date[2] == "-" or len(lasts) > len(firsts)):
            raise column.error(row, f"the date {date[0]} is ambiguous; pass --date-order dmy, mdy or ymd")
    for _, _, date in dates.values():
        if int(date[1]) > 12 or int(date[3]) > 12:
            return "dmy" if int(date[1]) > 12 else "mdy"
    for column, row, date in dates.values():
        # Countries that write dates with dots put the day first.
        if int(date[1]) != int(date[3]) and "." not in date[2]:
            raise column.error(row, f"the date {date[0]} is ambiguous; pass --date-order dmy or mdy")
    return "dmy"


def _date(column: Column, row: int, text: str, order: str) -> float:
    try:
        try:
            time = datetime.fromisoformat(text)
        except ValueError:
            return _spelled_date(text, order)
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        problem = f"{column.cells[row]!r:.60} is not a time like the others; 2026-03-01T08:00:00Z always works"
        raise column.error(row, problem) from None


def _spelled_date(text: str, order: str) -> float:
    """dateutil is slow, so it parses each day once, and the time of day is added here."""
    clock = _TIME_OF_DAY.search(text)
    if clock is None:
        return _parse(text, order)
    hour, minute, second = int(clock[1]), int(clock[2]), float((clock[3] or "0").replace(",", "."))
    if hour > (12 if clock[4] else 23):
        raise ValueError
    if clock[4]:
        hour = hour % 12 + (12 if clock[4].lower() == "p" else 0)
    return _parse(f"{text[: clock.start()]}00:00:00{text[clock.end() :]}", order) + hour * 3600 + minute * 60 + second


@functools.lru_cache(maxsize=1024)
def _parse(text: str, order: str) -> float:
    # dateutil would swap an impossible month with the day, so it receives the date in ISO form.
    if date := _NUMERIC_DATE.search(text):
        part = dict(zip(order, map(int, date.group(1, 3, 4)), strict=True))
        year = part["y"] + (0 if part["y"] > 99 else 2000 if part["y"] < 70 else 1900)
        day = datetime(year, part["m"], part["d"], tzinfo=UTC).date()
        text = f"{text[: date.start()]}{day}{text[date.end() :]}"
    # dateutil reads GMT+2 as two hours behind. JavaScript adds the zone's name in brackets.
    text = re.sub(r"(GMT|UTC)\s*(?=[+-]\d)| \([A-Za-z ]+\)$", "", text)
    # It also guesses a missing part or an unclear order. If it had to, parsing with other defaults gives another time.
    first = parser.parse(text, default=datetime(1, 1, 1, tzinfo=UTC), tzinfos=_zone)
    day_first = not _YEAR_FIRST.search(text)
    second = parser.parse(text, default=datetime(2, 2, 2, tzinfo=UTC), tzinfos=_zone, dayfirst=day_first)
    if first != second:
        raise ValueError
    return first.replace(tzinfo=first.tzinfo or UTC).timestamp()


def _zone(name: str | None, offset: int | None) -> tzinfo:
    """Refuses a name such as CST, which means different zones in different countries."""
    if name and offset is None:
        raise ValueError
    return timezone(timedelta(seconds=offset or 0))
