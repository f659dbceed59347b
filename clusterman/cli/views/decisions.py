"""What `why`, `history` and `plan` print."""

from collections.abc import Iterable, Sequence

from msgspec import structs
from rich.text import Text

from clusterman.cli.views.output import Section, columns, print_json, say, show, table
from clusterman.cli.views.record import print_record
from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import Record
from clusterman.core.wording import count, moment
from clusterman.operations.plan_costs import PlanCost
from clusterman.operations.savings.wording import monthly
from clusterman.planner.reports.why import Explanation


def print_history_line(record: Record, pool_width: int = 0) -> None:
    """With a `pool_width`, the line names its pool."""
    kind = (f"  {record.pool:{pool_width}}" if pool_width else "") + (" (dry run)" if record.dry_run else "")
    details = [reason.message for reason in record.reasons] + [each.message for each in record.outcomes]
    say(f"{record.time}{kind}  " + "; ".join([record.headline, *details]))


def print_explanation(found: Explanation, pool: str | None = None) -> None:
    moves = [(pod, f"fits on {node}") for pod, node in sorted(found.moves.items())]
    groups = [
        (fit.group, Text(fit.message, "green" if fit.growing else "" if fit.can_hold else "red"))
        for fit in found.groups
    ]
    sections: list[Section] = [
        (f"Why, at {moment(found.timestamp)}", [Text(reason.message) for reason in found.reasons]),
        ("If it were removed", [*(Text(reason.message) for reason in found.if_removed), *columns(moves)]),
        ("Groups", columns(groups)),
    ]
    show(Text.assemble((found.subject, "bold"), f", in pool {pool}, " if pool else " ", found.summary), sections)


def print_plans(plans: Iterable[tuple[Record, list[str]]], *, as_json: bool) -> None:
    """Each plan comes with its assumptions. In text, an assumption that several plans share is printed once."""
    printed: list[str] = []
    for record, assumptions in plans:
        if as_json:
            notes = tuple(Reason(ReasonCode.ASSUMPTION, assumption) for assumption in assumptions)
            print_json(structs.replace(record, reasons=record.reasons + notes))
            continue
        if new := [assumption for assumption in assumptions if assumption not in printed]:
            show(Text("Assumptions", "bold"), [("", [Text(f"- {assumption}") for assumption in new])])
            printed += new
        print_record(record, "from files: nothing is changed")


def print_costs(costs: Sequence[PlanCost]) -> None:
    def row(name: str, pools: Sequence[PlanCost]) -> tuple[str, ...]:
        now, planned = sum(pool.now for pool in pools), sum(pool.planned for pool in pools)
        unpriced = sum(pool.unpriced for pool in pools)
        return (
            name,
            monthly(now),
            monthly(planned),
            f"without {count(unpriced, 'node')} of unknown price" * bool(unpriced),
        )

    rows = [row(cost.pool, [cost]) for cost in costs] + [row("all", costs)] * (len(costs) > 1)
    more = Text.assemble("This is one step. ", ("clusterman savings", "cyan"), " shows where the steps can lead.")
    title = "Estimated cost a month" if any(cost.estimated for cost in costs) else "Cost a month"
    show(Text(title, "bold"), [("", [*table(("", "now", "planned", ""), rows), more])], most=None)
