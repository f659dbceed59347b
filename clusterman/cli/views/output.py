"""Sections and tables. On a terminal they are wrapped and coloured; in a pipe each line is whole and plain."""

import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Final, TextIO

import msgspec
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from clusterman.core.wording import printable

Row = tuple[Text, ...]
Line = Text | Row  # consecutive rows form one table
Section = tuple[str, Sequence[Line]]

_INDENT: Final = 2
_UNLIMITED_WIDTH: Final = 1_000_000


def show(title: Text, sections: Iterable[Section], *, most: int | None = 25, file: TextIO | None = None) -> None:
    """Prints at most `most` lines of each section. An empty section is left out."""
    console = Console(highlight=False, file=file)
    piped = not console.is_terminal
    console.print(_printable(title), soft_wrap=piped)
    for heading, lines in sections:
        if lines and heading:
            console.print()
            console.print(_printable(Text(heading, "bold")), soft_wrap=piped)
        if most is not None and len(lines) > most:
            lines = [*lines[:most], Text(f"and {len(lines) - most:,} more; --json lists all", "dim")]
        _print_lines(console, lines, _INDENT)
    console.print()


def print_table(rows: Iterable[Sequence[Text | str]], *, right: Sequence[int] = ()) -> None:
    """Prints rows with no title. The columns numbered in `right` are aligned to the right."""
    _print_lines(Console(highlight=False), columns(rows), 0, right)


def columns(rows: Iterable[Sequence[Text | str]]) -> list[Line]:
    return [tuple(Text(cell) if isinstance(cell, str) else cell for cell in row) for row in rows]


def table(titles: Sequence[str], rows: Sequence[Sequence[Text | str]]) -> list[Line]:
    return columns([[Text(title, "dim") for title in titles], *rows]) if rows else []


def print_json(value: object) -> None:
    print(msgspec.json.encode(value).decode(), flush=True)


def say(line: str, file: TextIO | None = None) -> None:
    print(printable(line), file=file, flush=True)


def warn(*messages: str) -> None:
    for message in messages:
        say(f"warning: {message}", sys.stderr)


def _print_lines(console: Console, lines: Sequence[Line], indent: int, right: Sequence[int] = ()) -> None:
    for is_text, run in itertools.groupby(lines, lambda line: isinstance(line, Text)):
        rows = [(line,) if isinstance(line, Text) else line for line in run]
        block = Text("\n").join(_printable(row[0]) for row in rows) if is_text else _grid(rows, right)
        if console.is_terminal:
            console.print(Padding.indent(block, indent))
            continue
        if isinstance(block, Text):
            plain = block.plain.split("\n")
        else:
            laid_out = console.render_lines(block, console.options.update_width(_UNLIMITED_WIDTH), pad=False)
            plain = ["".join(segment.text for segment in line).rstrip() for line in laid_out]
        console.out("\n".join(" " * indent + line for line in plain))


def _grid(rows: Sequence[Row], right: Sequence[int]) -> Table:
    # "fold" wraps a long name where the default would cut it short.
    each = (Column(justify="right" if n in right else "left", overflow="fold") for n in range(len(rows[0])))
    grid = Table.grid(*each, padding=(0, 2))
    for row in rows:
        grid.add_row(*map(_printable, row))
    return grid


def _printable(line: Text) -> Text:
    line.plain = printable(line.plain)
    return line
