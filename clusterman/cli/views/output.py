"""Sections and columns: wrapped and coloured on a terminal, whole plain lines in a pipe."""

import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

import msgspec
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

Section = tuple[str, list[Text]]


def show(title: Text, sections: Iterable[Section], *, most: int | None = 25, file: TextIO | None = None) -> None:
    console = Console(highlight=False, file=file)
    piped = not console.is_terminal
    console.print(_printable(title), soft_wrap=piped)
    for heading, lines in sections:
        if lines and heading:
            console.print()
            console.print(_printable(Text(heading, "bold")), soft_wrap=piped)
        if most is not None and len(lines) > most:
            lines = [*lines[:most], Text(f"and {len(lines) - most:,} more; --json lists all", "dim")]
        if lines and piped:
            console.print(Text("\n").join(Text("  ") + _printable(line) for line in lines), soft_wrap=True)
        elif lines:
            console.print(Padding.indent(Text("\n").join(map(_printable, lines)), 2))
    console.print()


def columns(rows: Sequence[Sequence[Text | str]]) -> list[Text]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        Text.assemble(
            *(part for cell, width in zip(row, widths, strict=True) for part in (cell, " " * (width - len(cell) + 2)))
        )
        for row in rows
    ]
    for line in lines:
        line.rstrip()
    return lines


def table(titles: Sequence[str], rows: Sequence[Sequence[Text | str]]) -> list[Text]:
    return columns([[Text(title, "dim") for title in titles], *rows]) if rows else []


def print_json(value: object) -> None:
    print(msgspec.json.encode(value).decode(), flush=True)


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def printable(text: str) -> str:
    """A name or a reason must not be able to send the terminal commands."""
    return text if text.isprintable() else "".join(each if each.isprintable() else " " for each in text)


def _printable(line: Text) -> Text:
    line.plain = printable(line.plain)
    return line
