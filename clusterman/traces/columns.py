"""Which column of a file holds what, and in which unit."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal, NamedTuple

from msgspec import Struct

from clusterman.errors import ConfigError
from clusterman.traces.units import Units, main_names

_BLANKS: Final = frozenset({"", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<none>"})


class Conventions(Struct, frozen=True):
    """What the user says about a file. It is needed only where the file itself is ambiguous."""

    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal["point", "comma"] | None = None
    columns: Mapping[str, str] = {}  # from a field's name to the heading of its column
    units: Mapping[str, str] = {}  # from a field's name to its unit

    def check(self, units: Mapping[str, Units]) -> None:
        """Raises ConfigError if an option names a field or unit that this source of demand does not have."""
        for flag, given in (("--column", self.columns), ("--unit", self.units)):
            for name in given:
                if name not in units:
                    raise ConfigError(f"{flag}: {name!r:.40} is not one of {', '.join(units)}")
        for name, unit in self.units.items():
            if unit not in units[name]:
                raise ConfigError(f"--unit: {unit!r:.40} is not a unit of {name}; use one of {main_names(units[name])}")


class Field(NamedTuple):
    """Something that a file may have a column for."""

    spellings: tuple[str, ...]  # as `plain` returns them, the preferred one first
    units: Units

    def match(self, heading: str) -> tuple[int, str | None] | None:
        """Returns the rank of the heading's spelling and the unit that follows it, as in `Memory (GiB)`."""
        text = plain(heading)
        for rank, spelling in enumerate(self.spellings):
            if text == spelling:
                return rank, None
        for rank, spelling in enumerate(self.spellings, len(self.spellings)):
            unit = text[len(spelling) :].removeprefix("in")
            # A unit of one letter needs a break before it, so that the `s` of `Times` is no unit.
            is_unit = unit in self.units and (unit[1:] or re.search(rf"[\W_]{unit}\W*$", heading, re.IGNORECASE))
            if is_unit and text.startswith(spelling):
                return rank, unit
        return None

    def unit_in(self, heading: str) -> str | None:
        """Also finds the unit of a heading that `--column` names, such as `Requested (GiB)`."""
        if match := self.match(heading):
            return match[1]
        last_word = re.split(r"[\W_]+", heading.lower().strip(" )]"))[-1]
        return last_word if len(last_word) > 1 and last_word in self.units else None


@dataclass(frozen=True)
class Column:
    path: Path
    name: str  # of the field
    heading: str
    unit: str | None  # if the heading or an option gives one
    lines: Sequence[int]
    cells: list[str]  # a blank cell is empty

    def error(self, row: int, problem: str) -> ConfigError:
        return ConfigError(f"{self.path}: line {self.lines[row]}: {problem}")

    def bad_cell(self, row: int, problem: str) -> ConfigError:
        return self.error(row, f"{self.name} is {self.cells[row]!r:.60}, {problem}")


def plain(heading: str) -> str:
    """Returns a heading without case or punctuation. A percent sign stays, because `CPU %` is not `cpu`."""
    return re.sub(r"[^\w%]|_", "", cleaned(heading).lower())


def cleaned(cell: str) -> str:
    """Removes what is invisible in a spreadsheet. A placeholder for "no value", such as `n/a`, becomes empty."""
    if not cell.isascii():
        cell = "".join(c for c in unicodedata.normalize("NFKC", cell) if unicodedata.category(c) != "Cf")
    cell = cell.strip().removeprefix("'")
    return "" if len(cell) < 7 and cell.lower() in _BLANKS else cell
