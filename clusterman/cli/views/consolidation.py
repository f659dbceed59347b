"""Launches, replacements and expensive nodes, for a person to read."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from clusterman.cli.views.output import Line, Section, columns
from clusterman.core.offerings import Launch
from clusterman.core.replacements import ExpensiveNode, Replacement, Stage
from clusterman.core.wording import count, duration, money, per_hour, some


def launch_lines(launches: Sequence[Launch], estimated: bool) -> list[Line]:
    rows = []
    for launch in launches:
        first, *others = launch.choices
        price = "price unknown" if first.price is None else per_hour(first.price, estimated)
        otherwise = f"or else {some([other.type for other in others])}" if others else ""
        each = " each" * (launch.count > 1 and first.price is not None)
        rows.append((launch.group, Text(str(launch), "green"), price + each, Text(otherwise, "dim")))
    return columns(rows)


def consolidation_sections(
    replacement: Replacement | None, expensive: Sequence[ExpensiveNode], now: float, estimated: bool
) -> Iterator[Section]:
    if replacement:
        saves = "would have saved" if replacement.stage is Stage.ABANDONED else "saves"
        gain = f"{saves} {per_hour(replacement.saving, estimated)} for {count(replacement.evictions, 'eviction')}"
        yield f"Replacement: {gain}", [Text(_progress(replacement, now)), *_nodes(replacement)]
    yield (
        "Expensive nodes that stay",
        columns([(Text(node.node, "yellow"), f"{node.cost(estimated)}: {node.message}") for node in expensive]),
    )


def _progress(replacement: Replacement, now: float) -> str:
    match replacement.stage:
        case Stage.LAUNCHING:
            progress = f"launching for {duration(now - replacement.since)}"
            return f"{progress}: {replacement.note}" if replacement.note else progress
        case Stage.DRAINING:
            return f"draining for {duration(now - (replacement.draining_since or replacement.since))}"
        case Stage.DONE:
            return f"done after {duration(now - replacement.since)}"
        case Stage.ABANDONED:
            return f"abandoned: {replacement.note}"


def _nodes(replacement: Replacement) -> list[Line]:
    old = [(Text("old", "red"), node.type, money(node.price), node.node) for node in replacement.old]
    new = [(Text("new", "green"), node.type, money(node.price), node.place) for node in replacement.new]
    moved = [Text(f"also moves pod {pod.key} from {pod.node}, to make room") for pod in replacement.first]
    return [*columns([*old, *new]), *moved]
