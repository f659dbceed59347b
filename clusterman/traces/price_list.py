"""Reads a CSV file of instance types and their hourly prices."""

import re
from pathlib import Path
from typing import Final

from clusterman.traces.columns import Conventions, Field
from clusterman.traces.numbers import NumberParser
from clusterman.traces.table import Table

_MAX_ROWS: Final = 20_000
_MOST_DOLLARS: Final = 1000  # for an hour. No instance costs as much
_HOURLY: Final = ("anhour", "perhour", "hour", "hourly", "hr", "h")
_AMOUNTS: Final = ("dollars", "usd", "price", "priceusd", "cost", "costusd")
_FIELDS: Final = {
    "type": Field(("type", "instancetype", "apiname", "instance"), {}),
    "dollars_an_hour": Field(
        (
            *(amount + unit for amount in _AMOUNTS for unit in _HOURLY),
            *("hourly" + amount for amount in _AMOUNTS),
            *_AMOUNTS,
            "ondemand",
            "ondemandprice",
        ),
        {},
    ),
}
_DOLLARS: Final = re.compile(r"^(US)?\$ ?|^USD ?| ?(USD|\$)$| ?(hourly|/h(ou)?r?)$")
_TYPE: Final = re.compile(r"[a-z0-9][a-z0-9._-]{0,62}")


def read_price_list(path: Path, conventions: Conventions) -> dict[str, float]:
    """A type with a blank price is left out, so its nodes have no price."""
    table = Table(path, _FIELDS, conventions, _MAX_ROWS)
    names, amounts = table.columns["type"], table.columns["dollars_an_hour"]
    amounts.cells[:] = [_DOLLARS.sub("", cell) for cell in amounts.cells]
    parser, prices, lines = NumberParser(table, amounts), dict[str, float](), dict[str, int]()
    for row, (cell, text) in enumerate(zip(names.cells, amounts.cells, strict=True)):
        if not text:
            continue
        name, price = cell.lower(), parser.parse(row, text)
        if not _TYPE.fullmatch(name):
            raise names.bad_cell(row, "not an instance type, such as m6a.large")
        if price == 0:
            raise amounts.bad_cell(row, "but no node is free; give what the type is worth, or leave the cell blank")
        if price > _MOST_DOLLARS:
            raise amounts.bad_cell(row, "which is too much for one hour; check its unit and its decimal mark")
        if prices.setdefault(name, price) != price:
            raise names.error(row, f"{name} has another price on line {lines[name]}; keep one")
        lines.setdefault(name, table.lines[row])
    return prices
