"""A record, for a person to read."""

from collections.abc import Iterator, Sequence
from typing import TextIO

from rich.text import Text

from clusterman.cli.views.consolidation import consolidation_sections, launch_lines
from clusterman.cli.views.disruption import disruption_sections
from clusterman.cli.views.output import Line, Section, columns, show
from clusterman.core.plan import ALERTS, REPLACEMENT_NOTES, GroupChange, Lowering, PendingPods, Verdict
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import FAILURES, MANUAL, Record
from clusterman.core.resources import Request
from clusterman.core.wording import count, figure, hourly, some

_UNITS = {"mem": " MB", "disk": " MB"}


def print_record(record: Record, note: str | None = None, *, file: TextIO | None = None) -> None:
    note = "dry run: nothing is changed" if note is None and record.dry_run else note
    title = Text.assemble((f"{record.cluster}/{record.pool}", "bold"), f" at {record.time}")
    failed = [("The cycle failed", [Text(reason.message, "red") for reason in record.reasons])]
    sections = failed if record.current_target is None else _sections(record)
    show(title + Text(f" ({note})" if note else "", "yellow"), sections, file=file)


def _sections(record: Record) -> Iterator[Section]:
    yield f"Signal {record.signal}", [] if record.signal == MANUAL else _arithmetic(record)
    yield (
        "Shares",
        columns([(Text(share.signal), _asked(share.request)) for share in record.shares if record.shares[1:]]),
    )

    change = f"{record.current_target} now, {figure(record.wanted_target or 0)} wanted, {record.applied_target} planned"
    # Leave out the reasons that later sections list for each node or pod.
    listed = {verdict.reason.code for verdict in record.kept} | {report.reason.code for report in record.pending}
    listed |= REPLACEMENT_NOTES
    reasons = [reason for reason in record.reasons if reason.code not in listed or reason.code in ALERTS]
    yield f"Target: {change}", [Text(r.message, "red" if r.code in ALERTS | FAILURES else "") for r in reasons]

    estimated, cost = record.estimated_prices, record.hourly_cost
    running = "" if cost is None else f", running at {hourly(cost, record.unpriced_instances, estimated)}"
    yield f"Groups{running}", columns([_group_row(group) for group in record.groups])
    yield "Launch", launch_lines(record.launches, estimated)
    yield from disruption_sections(record.disruption)
    yield from consolidation_sections(record.replacement, record.expensive, record.timestamp, estimated)
    yield "Pending pods", pending_lines(record.pending)
    yield "Cancel", _verdicts(record.withdrawals, "green")
    removals = [
        (
            Text(removal.node or "(no node)", "red"),
            Text("" if removal.instance_id == removal.node else removal.instance_id, "dim"),
            Text(
                removal.reason.message + ("; the group will replace it" if removal.lowering is Lowering.REPLACE else "")
            ),
        )
        for removal in record.removals
    ]
    yield f"Remove {count(len(removals), 'instance')}", columns(removals)
    omitted = [Text(f"and {number:,} more: {code}", "yellow") for code, number in record.kept_omitted.items()]
    yield "Keep", _verdicts(record.kept, "yellow") + omitted
    yield "Results", [Text(outcome.message, "red" if outcome.failed else "") for outcome in record.outcomes]


def pending_lines(reports: Sequence[PendingPods]) -> list[Text]:
    return [
        Text(f"{some(report.pods, 2, report.count)}: {report.reason.message}")
        + Text(
            f" in {report.groups[0]}"
            if len(report.groups) == 1 and report.reason.code != ReasonCode.POD_BLOCKED
            else ""
        )
        for report in reports
    ]


def _arithmetic(record: Record) -> list[Line]:
    rows = [[Text(title, "dim") for title in ("", "requested", "on nodes", "usage", "wants")]]
    for usage in record.usage:
        if usage.requested or usage.resource == "cpus":
            decides = usage.resource == record.most_constrained_resource
            cells = (
                usage.resource,
                amount(usage.resource, usage.requested),
                amount(usage.resource, usage.total),
                f"{usage.requested / usage.total:.0%}" if usage.total else "-",
                ("-" if usage.wanted is None else figure(usage.wanted)) + ("  most constrained" if decides else ""),
            )
            rows.append([Text(cell, "cyan" if decides else "") for cell in cells])
    return columns(rows) if len(rows) > 1 else [Text("no request" if not record.usage else "zero")]


def _asked(request: Request | None) -> Text:
    if request is None:
        return Text("failed", "red")
    return Text(", ".join(f"{amount(name, n)} {name}" for name, n in request.stated().items() if n) or "nothing")


def amount(resource: str, value: float) -> str:
    return figure(round(value) if resource in _UNITS else value) + _UNITS.get(resource, "")


def _group_row(group: GroupChange) -> list[Text]:
    difference = group.target - group.current_target
    change = Text(f"stays {group.target}")
    if difference:
        change = Text(
            f"{group.current_target} to {group.target} ({difference:+})", "green" if difference > 0 else "red"
        )
    how = ""
    if group.direct:
        how = "launched directly" if difference > 0 else ""
    elif group.desired != group.current_desired:
        how = f"set desired capacity {group.current_desired} to {group.desired}"
    elif difference < 0:
        how = "desired capacity falls as each instance is terminated"
    return [Text(group.id), change, Text(how, "dim")]


def _verdicts(verdicts: Sequence[Verdict], style: str) -> list[Line]:
    return columns([(Text(v.node or v.instance_id, style), Text(v.reason.message)) for v in verdicts])
