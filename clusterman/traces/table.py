"""Finds the header and the rows of a CSV file, as a spreadsheet or a monitoring tool saves it."""

import contextlib
import csv
import io
import itertools
import math
import re
import shlex
from array import array
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final, NamedTuple

from clusterman.core.wording import count, some
from clusterman.errors import ConfigError
from clusterman.traces.columns import Column, Conventions, Field, cleaned, plain
from clusterman.traces.files import read_bytes

MAX_CSV_BYTES: Final = 64 * 2**20
_MAX_TITLE_ROWS: Final = 30
_SEPARATORS: Final = ",;\t|"
_TOTAL: Final = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_COMMENT: Final = re.compile(r"#+ |#$|```|\x1a")
_RULE: Final = re.compile(r"[-=:+ ]*")  # the line under a header in Markdown or psql
_NUMERIC: Final = re.compile(r"[\d.,]*\d")
_DATA: Final = re.compile(r"\d|\w+\d[\w-]*\.\w+$")  # the start of a time, or an instance type
_RESOURCE_WORD: Final = re.compile("cpu|core|mem|ram|disk|gpu", re.IGNORECASE)


class _Found(NamedTuple):
    position: int
    unit: str | None


class Table:
    """The columns of a file, as text. Only the columns that are used are kept in memory."""

    def __init__(self, path: Path, fields: Mapping[str, Field], conventions: Conventions, max_rows: int) -> None:
        """The first field is the time, or another key. A file needs a column for it, and for one more field."""
        conventions.check({name: field.units for name, field in fields.items()})
        self.path, self.conventions, self._fields = path, conventions, fields
        self.notes: list[str] = []
        self.lines = array("L")
        self._time_field = next(iter(fields))
        data = read_bytes(path, MAX_CSV_BYTES)
        if max(data.count(b"\n"), data.count(b"\r")) > max_rows + _MAX_TITLE_ROWS:
            raise ConfigError(f"{path}: has more than the limit of {max_rows:,} rows; use a shorter period")
        try:
            self.separator, header_line, self._header = self._find_header(data)
            self._found = self._match(self._header)
            self._check_header(header_line)
            self.columns = self._read_columns(data, header_line)
        except UnicodeDecodeError:
            raise ConfigError(f"{path}: is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as CSV UTF-8)") from None
        except csv.Error as error:
            raise ConfigError(f"{path}: is not a CSV file: {error}") from None

    def error_at(self, line: int, problem: str) -> ConfigError:
        return ConfigError(f"{self.path}: line {line}: {problem}")

    def missing(self, *names: str) -> ConfigError:
        """Returns the error for a file that has a column for none of these fields."""
        return ConfigError(f"{self.path}: {self._lacks(self._header, names)}")

    def _find_header(self, data: bytes) -> tuple[str, int, list[str]]:
        nearest: tuple[tuple[int, int], int, list[str]] = (0, 0), 0, []
        for separator in _SEPARATORS:
            for line, row in itertools.islice(_rows(data, separator), _MAX_TITLE_ROWS):
                found = self._match(row)
                if self._time_field in found and len(found) > 1:
                    return separator, line, row
                if (score := (len(found), sum(bool(cell.strip()) for cell in row))) > nearest[0]:
                    nearest = score, line, row
        (known, cells), line, row = nearest
        if not cells:
            raise ConfigError(f"{self.path}: is empty")
        if cells < 2 or (not known and any(_NUMERIC.fullmatch(cell.strip()) for cell in row)):
            raise ConfigError(
                f"{self.path}: has no header row in its first {_MAX_TITLE_ROWS} lines. It needs one that names "
                f"{self._time_field} and any of {', '.join(list(self._fields)[1:])}, "
                "separated by commas, semicolons, tabs or bars"
            )
        found = self._match(row)
        self._check_named_columns(line, row, found)
        names = list(self._fields)
        raise self.error_at(line, self._lacks(row, tuple(names[1:] if self._time_field in found else names[:1])))

    def _lacks(self, header: list[str], names: tuple[str, ...]) -> str:
        used = {each.position for each in self._match(header).values()}
        other = next((cell.strip() for n, cell in enumerate(header) if n not in used and cell.strip()), "HEADING")
        return (
            f"the columns are {_listed(header)}, and none is called {' or '.join(names)}; "
            f"say which to use, as in --column {shlex.quote(f'{names[0]}={other:.80}')}"
        )

    def _match(self, row: list[str]) -> dict[str, _Found]:
        """Returns the column of each field, if this row were the header."""
        named = {name: self._positions_named(heading, row) for name, heading in self.conventions.columns.items()}
        found = {}
        for name, field in self._fields.items():
            if name in named:
                positions = named[name]
            else:
                taken = set(itertools.chain.from_iterable(named.values()))
                ranks = {n: match[0] for n, cell in enumerate(row) if n not in taken and (match := field.match(cell))}
                positions = sorted(ranks, key=ranks.__getitem__)
            if positions:
                unit = self.conventions.units.get(name) or field.unit_in(row[positions[0]])
                found[name] = _Found(positions[0], unit)
        return found

    @staticmethod
    def _positions_named(heading: str, row: list[str]) -> list[int]:
        exact = [n for n, cell in enumerate(row) if cell.strip() == heading]
        return exact or [n for n, cell in enumerate(row) if plain(cell) == plain(heading)]

    def _check_named_columns(self, line: int, header: list[str], found: dict[str, _Found]) -> None:
        for name, heading in self.conventions.columns.items():
            if name not in found:
                raise self.error_at(line, f"--column {name}: there is no {heading!r:.80} among {_listed(header)}")

    def _check_header(self, line: int) -> None:
        header, used = self._header, {each.position for each in self._found.values()}
        self._check_named_columns(line, header, self._found)
        for name in self.conventions.units.keys() - self._found.keys():
            raise self.error_at(line, f"--unit {name}: {self._lacks(header, (name,))}")
        for name, (position, _) in self._found.items():
            heading = header[position].strip()
            same = self._positions_named(heading, header) if name in self.conventions.columns else None
            if len(same or [cell for cell in header if plain(cell) == plain(heading)]) > 1:
                raise self.error_at(line, f"two columns are called {heading:.80}; keep one")
        unused = [cell for n, cell in enumerate(header) if n not in used and n != self._date_position()]
        fields = [field for name, field in self._fields.items() if name not in self.conventions.columns]
        if unused := [cell for cell in unused if _RESOURCE_WORD.search(cell) or any(f.match(cell) for f in fields)]:
            read = _listed([header[position] for position in sorted(used)])
            self.notes.append(f"the columns {read} are read, but not {_listed(unused)}; --column chooses others")

    def _date_position(self) -> int | None:
        """Returns the position of a `date` column that goes with a separate column for the time of day."""
        headings = [plain(cell) for cell in self._header]
        is_split = headings[self._found[self._time_field].position] == "time" and "date" in headings
        return headings.index("date") if is_split else None

    def _read_columns(self, data: bytes, header_line: int) -> dict[str, Column]:
        cells = {name: list[str]() for name in self._found}
        targets = [(self._found[name].position, column.append) for name, column in cells.items()]
        times, date_position = cells[self._time_field], self._date_position()
        label = ""
        for line, row in self._data_rows(data, header_line):
            self.lines.append(line)
            for position, append in targets:
                append(cleaned(row[position]))
            if date_position is not None and re.match(r"\d\d?:", times[-1]):
                times[-1] = f"{cleaned(row[date_position])} {times[-1]}".strip()
            label = row[0]
        if not self.lines:
            raise ConfigError(f"{self.path}: has no rows under its header")
        amounts = [column for column in cells.values() if column is not times and column[-1]]
        if _TOTAL.fullmatch(label.strip()) and len(self.lines) > 2 and amounts and all(map(_ends_in_sum, amounts)):
            raise self.error_at(self.lines[-1], "has a time, but looks like a total; delete the row, or rename it")
        return {
            name: Column(self.path, name, self._header[position].strip(), unit, self.lines, cells[name])
            for name, (position, unit) in self._found.items()
        }

    def _data_rows(self, data: bytes, header_line: int) -> Iterator[tuple[int, list[str]]]:
        header, time = self._header, self._found[self._time_field].position
        named = max(n for n, cell in enumerate(header, 1) if cell.strip())
        skipped, previous = [], 0
        for line, row in _rows(data, self.separator):
            if line > previous + 1 and line > header_line:
                self._check_quotes(previous + 1, row)
            previous = line
            if len(row) < len(header):
                row += [""] * (len(header) - len(row))
            if line <= header_line:
                if line < header_line and _DATA.match(row[time].strip()) and self._has_amount(row):
                    raise self.error_at(line, f"has data above the header on line {header_line}; move the header up")
                continue
            # Most rows begin their time with a digit, and then the row is data whatever its name is.
            if not row[time][:1].isdigit() and not self._is_data(row):
                if row != header and not cleaned(row[time]) and self._has_amount(row):
                    skipped.append(str(line))
                continue
            if len(row) > named and (
                any(cell.strip() for cell in row[len(header) :]) or _NUMERIC.fullmatch(row[named].strip())
            ):
                cells = max(n for n, cell in enumerate(row, 1) if cell.strip())
                raise self.error_at(line, f"has {cells} cells under {named} headings; quote any that hold a separator")
            yield line, row
        if skipped:
            self.notes.append(f"left out {count(len(skipped), 'row')} of totals or comments: line {some(skipped)}")

    def _is_data(self, row: list[str]) -> bool:
        """A row is left out only if it is empty, repeats the header, or is a total or comment with no time."""
        if row == self._header or all(_RULE.fullmatch(cleaned(cell)) for cell in row):
            return False
        time = cleaned(row[self._found[self._time_field].position])
        label = next(filter(None, map(cleaned, row)))
        if label != time and re.search(r"\d", time):
            return True
        return not (_TOTAL.fullmatch(label) or _COMMENT.match(label))

    def _has_amount(self, row: list[str]) -> bool:
        amounts = (row[each.position] for name, each in self._found.items() if name != self._time_field)
        return any(_NUMERIC.fullmatch(cell.strip()) for cell in amounts)

    def _check_quotes(self, line: int, row: list[str]) -> None:
        """A quote that is not closed would turn the rows after it into the text of one cell."""
        for text in (text for cell in row for text in cell.splitlines()[1:]):
            cells = text.split(self.separator)
            if len(cells) >= len(self._header) and self._has_amount(cells):
                raise self.error_at(line, "has a quote that is not closed on that line, and so hides the next rows")


def _rows(data: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each row with the number of its last line."""
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline="")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    for row in reader:
        yield reader.line_num, row


def _listed(headings: list[str]) -> str:
    return some([f"{cell.strip()!r:.60}" for cell in headings if cell.strip()], 12)


def _ends_in_sum(cells: list[str]) -> bool:
    with contextlib.suppress(ValueError):
        *parts, last = (float(cell.replace(",", ".") or 0) for cell in cells)
        return math.isclose(sum(parts), last, rel_tol=1e-3)
    return False
