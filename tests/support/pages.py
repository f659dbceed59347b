"""Reads the status page and the report without a browser."""

import html
import json
import re


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def part(page, name):
    """The markup of the element with that id. It is empty if there is none."""
    found = re.search(rf'<(\w+)[^>]* id="{name}">(.*?)</\1>', page, re.DOTALL)
    return found[2] if found else ""


def rows(page, name):
    cells = (re.findall("<td[^>]*>(.*?)</td>", row, re.DOTALL) for row in part(page, name).split("<tr>"))
    return [[text_of(cell) for cell in row] for row in cells if row]


def tooltips(page, title):
    """Of the first chart whose title has these words."""
    tips = json.loads(re.search(rf"aria-label=\"[^\"]*{title}[^>]*data-tips='([^']*)'", page)[1])
    return [f"{text}\n{tips['details'][detail]}".strip() for _, _, text, detail, _ in tips["rows"]]
