"""A record, for a person to read."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from clusterman.core.plan import ALERTS, GroupChange, Lowering, Verdict
from clusterman.core.record import FAILURES, Record
from clusterman.core.resources import Request
from clusterman.core.wording import count, figure, some

_MOST_LINES = 25
_UNITS = {"mem": " MB", "disk": " MB"}


def summary_of(record: Record) -> str:
    current, applied = record.current_target, record.applied_target
    parts = [f"target stays {current}" if current == applied else f"target {current} to {applied}"]
    if record.removals:
        parts.append(f"removing {some([removal.node or removal.instance_id for removal in record.removals])}")
    return "; ".join(parts + [r.message for r in record.reasons if r.code not in ALERTS and r.code not in FAILURES])


def print_record(record: Record, console: Console | None = None) -> None:
    console = console or Console(highlight=False)
    title = Text.assemble((f"{record.cluster}/{record.pool}", "bold"), f" at {record.time}")
    console.print(title + Text(" (dry run: nothing is changed)" if record.dry_run else "", "yellow"), soft_wrap=True)
    for heading, lines in _sections(record):
        if lines:
            console.print(Text("\n" + heading, "bold"), soft_wrap=True)
        hidden = [Text(f"and {len(lines) - _MOST_LINES} more; --json lists all", "dim")] * (len(lines) > _MOST_LINES)
        for line in [*lines[:_MOST_LINES], *hidden]:
            # A pipe gets whole lines, for grep.
            indented = Padding.indent(line, 2) if console.is_terminal else Text("  ") + line
            console.print(indented, soft_wrap=not console.is_terminal)
    console.print()


def _sections(record: Record) -> Iterator[tuple[str, list[Text]]]:
    yield f"Signal {record.signal}", _arithmetic(record)
    yield (
        "Shares",
        _columns([(Text(share.signal), _asked(share.request)) for share in record.shares if record.shares[1:]]),
    )

    change = f"{record.current_target} now, {figure(record.wanted_target or 0)} wanted, {record.applied_target} planned"
    # What the later sections list node by node or pod by pod is not said twice.
    listed = {verdict.reason.code for verdict in record.kept} | {report.reason.code for report in record.pending}
    reasons = [reason for reason in record.reasons if reason.code not in listed or reason.code in ALERTS]
    yield f"Target: {change}", [Text(r.message, "red" if r.code in ALERTS | FAILURES else "") for r in reasons]

    yield "Groups", _columns([_group_row(group) for group in record.groups])
    pending = [
        Text(f"{some(report.pods, 2, report.count)}: {report.reason.message}")
        + Text(f" in {report.groups[0]}" if len(report.groups) == 1 and report.reason.code != "pod_blocked" else "")
        for report in record.pending
    ]
    yield "Pending pods", pending
    yield "Call off", _verdicts(record.withdrawals, "green")
    removals = [
        (
            Text(removal.node or "(no node)", "red"),
            Text(removal.instance_id, "dim"),
            Text(
                removal.reason.message + ("; the group will replace it" if removal.lowering is Lowering.REPLACE else "")
            ),
        )
        for removal in record.removals
    ]
    yield f"Remove {count(len(removals), 'instance')}", _columns(removals)
    yield "Keep", _verdicts(record.kept, "yellow")
    yield "Results", [Text(outcome.message, "red" if outcome.failed else "") for outcome in record.outcomes]


def _arithmetic(record: Record) -> list[Text]:
    rows = [[Text(title, "dim") for title in ("", "requested", "on nodes", "usage", "wants")]]
    for usage in record.usage:
        if usage.requested or usage.resource == "cpus":
            decides = usage.resource == record.most_constrained_resource
            cells = (
                usage.resource,
                _amount(usage.resource, usage.requested),
                _amount(usage.resource, usage.total),
                f"{usage.requested / usage.total:.0%}" if usage.total else "-",
                ("-" if usage.wanted is None else figure(usage.wanted)) + ("  most constrained" if decides else ""),
            )
            rows.append([Text(cell, "cyan" if decides else "") for cell in cells])
    return _columns(rows) if len(rows) > 1 else [Text("no request" if not record.usage else "zero")]


def _asked(request: Request | None) -> Text:
    if request is None:
        return Text("failed", "red")
    return Text(", ".join(f"{_amount(name, n)} {name}" for name, n in request.stated().items() if n) or "nothing")


def _amount(resource: str, value: float) -> str:
    return figure(round(value) if resource in _UNITS else value) + _UNITS.get(resource, "")


def _group_row(group: GroupChange) -> list[Text]:
    difference = group.target - group.current_target
    change = Text(f"stays {group.target}")
    if difference:
        change = Text(
            f"{group.current_target} to {group.target} ({difference:+})", "green" if difference > 0 else "red"
        )
    how = ""
    if group.desired != group.current_desired:
        how = f"set desired capacity {group.current_desired} to {group.desired}"
    elif difference < 0:
        how = "desired capacity falls as each instance is terminated"
    return [Text(group.id), change, Text(how, "dim")]


def _verdicts(verdicts: Sequence[Verdict], style: str) -> list[Text]:
    return _columns([(Text(v.node or v.instance_id, style), Text(v.reason.message)) for v in verdicts])


def _columns(rows: Sequence[Sequence[Text]]) -> list[Text]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        Text("  ").join(cell + Text(" " * (width - len(cell))) for cell, width in zip(row, widths, strict=True))
        for row in rows
    ]
    for line in lines:
        line.rstrip()
    return lines
