"""The page at `/` of a daemon that runs several pools. It reads no store, because one may hang."""

import time
from collections.abc import Iterator
from typing import Final, NamedTuple
from urllib.parse import quote

from clusterman.config.selection import label_of
from clusterman.core.plan import ALERTS
from clusterman.core.record import Record
from clusterman.core.wording import count, duration, money, some
from clusterman.daemon.runtime import Runtime
from clusterman.daemon.supervisor import Supervisor
from clusterman.pages.rendering import render
from clusterman.planner.reports.cluster_status import reasons_by_message, refused_by_all, spell_limit

_MAX_ROWS: Final = 20


class _Row(NamedTuple):
    pool: str
    link: str | None
    state: str
    problems: list[str]
    figures: tuple[str, ...] = ()


class Overview:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def render(self) -> str:
        supervisor = self._supervisor
        running, left_out = supervisor.roster.running, supervisor.roster.left_out
        if not supervisor.selection.several:
            return next(iter(running.values())).runtime.page.render()
        now = time.time()
        rows = [_row(label_of(pool), each.runtime, now) for pool, each in running.items()]
        rows += [_Row(label_of(pool), None, "left out", [out.cause]) for pool, out in left_out.items()]
        records = [record for each in running.values() if (record := each.runtime.latest)]
        refused = refused_by_all(report for record in records for report in record.pending)
        return render(
            "pools.html",
            title=supervisor.selection.cluster,
            notes=list(self._notes(records)),
            tiles=list(self._tiles(rows, records)),
            rows=sorted(rows, key=lambda row: (not row.problems, row.pool)),
            refused=[
                (some(each.pods, 3, each.count), [(some(p, 5), why) for why, p in reasons_by_message(each).items()])
                for each in refused[:_MAX_ROWS]
            ],
        )

    def render_pool(self, name: str) -> str | None:
        running = self._supervisor.roster.running
        return next((each.runtime.page.render() for pool, each in running.items() if label_of(pool) == name), None)

    def _notes(self, records: list[Record]) -> Iterator[str]:
        if any(record.dry_run for record in records):
            yield "Dry run: nothing is changed."
        if (lease := self._supervisor.lease) and not lease.leading:
            yield f"This replica is a standby. The leader is {lease.holder or 'not known yet'}."
        yield from (f"{warning}." for warning in self._supervisor.overlaps.warnings)

    def _tiles(self, rows: list[_Row], records: list[Record]) -> Iterator[tuple[str, str, str]]:
        troubled = sum(bool(row.problems) for row in rows)
        yield "Pools", f"{len(rows):,}", f"{troubled:,} with a problem" if troubled else ""
        if not records:
            return
        if costs := [record.hourly_cost for record in records if record.hourly_cost is not None]:
            unpriced = sum(record.unpriced_instances for record in records)
            remarks = ["estimated"] * any(record.estimated_prices for record in records)
            remarks += [f"without {count(unpriced, 'instance')} of unknown price"] * bool(unpriced)
            yield "Hourly cost", money(sum(costs)), ", ".join(remarks)
        reports = [report for record in records for report in record.pending]
        refused = sum(report.count for report in reports if report.pools)
        total = sum(report.count for report in reports)
        yield "Pending pods", f"{total:,}", f"{refused:,} that no pool takes" if refused else ""
        for name, (used, limit) in self._supervisor.coordinator.usage().items():
            yield f"max_{name}", spell_limit(name, used, limit), "a limit for the cluster"


def _row(name: str, runtime: Runtime, now: float) -> _Row:
    link, record = f"pools/{quote(name, safe='')}", runtime.latest
    problems = list(runtime.gauges.firing.values())
    if runtime.elector and not runtime.leading:
        others = [f"{runtime.elector.holder} holds its Lease"] if runtime.led_by_another else []
        return _Row(name, link, "standby", [*others, *filter(None, [runtime.elector.problem]), *problems])
    if record is None:
        crash = [runtime.crash] if runtime.crash else []
        return _Row(name, link, "failing" if crash else "starting", [*crash, *problems])
    if record.current_target is None:
        return _Row(name, link, "failing", [*(r.message for r in record.reasons if r.code not in ALERTS), *problems])
    problems += [outcome.message for outcome in record.outcomes if outcome.failed]
    state = "paused" if record.paused else "alert" if problems else "ok"
    if failure := runtime.unready():
        state, problems = "failing", [failure, *problems]
    figures = (
        f"{record.applied_target:,}",
        f"{record.joined_capacity or 0:,}",
        f"{record.max_capacity:,}",
        f"{sum(report.count for report in record.pending if not report.pools):,}",
        f"{len(record.removals):,}",
        "-" if record.hourly_cost is None else money(record.hourly_cost),
        f"{duration(now - record.timestamp)} ago",
    )
    return _Row(name, link, state, problems, figures)
