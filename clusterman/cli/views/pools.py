"""What the commands print for several pools."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import typer
from rich.text import Text

from clusterman.cli.views.output import Line, Section, columns, print_json, say, show, table, warn
from clusterman.cli.views.record import pending_lines
from clusterman.cli.views.setup import print_findings
from clusterman.config.selection import label_of
from clusterman.core.record import PoolId
from clusterman.core.wording import count, hourly, moment, money, some
from clusterman.errors import ConfigError, StorageError
from clusterman.operations.findings import Finding, Level
from clusterman.operations.inspection import no_daemon_warning
from clusterman.operations.pool_set import PoolSet
from clusterman.planner.pool.members import State
from clusterman.planner.reports.cluster_status import reasons_by_message, refused_by_all, spell_limit
from clusterman.planner.reports.status import Status
from clusterman.wiring.adapters import Adapters


def finish(pools: PoolSet, consequence: str = "left out") -> None:
    """Names each pool that failed, and then exits with a failure."""
    by_cause: dict[str, list[str]] = {}
    for pool, error in pools.failed.items():
        by_cause.setdefault(" ".join(str(error).split()), []).append(label_of(pool))
    for cause, names in by_cause.items():
        say(f"clusterman: {', '.join(names)} {'are' if names[1:] else 'is'} {consequence}: {cause}", sys.stderr)
    if by_cause:
        nothing_loads = all(isinstance(pools.failed.get(pool), ConfigError) for pool in pools.chosen)
        raise typer.Exit(2 if nothing_loads else 1)


def warn_by_pool(warnings: Mapping[PoolId, Sequence[str]]) -> None:
    """A warning that several pools share is printed once."""
    names: dict[str, list[str]] = {}
    for pool, messages in warnings.items():
        for message in messages:
            names.setdefault(message, []).append(label_of(pool))
    warn(*(f"{some(pools, 5)}: {message}" for message, pools in names.items()))


def warn_if_no_daemons(pools: PoolSet, consequence: str) -> None:
    def warnings(pool: Adapters) -> list[str]:
        with contextlib.suppress(StorageError):  # the pool already shows it as a doubt
            return list(filter(None, [no_daemon_warning(pool, consequence)]))
        return []

    warn_by_pool(pools.each(warnings))


def print_json_with_pool(value: object, pool: PoolId | None) -> None:
    print_json({"pool": pool and pool.pool, "scheduler": pool and pool.scheduler, **msgspec.to_builtins(value)})


def print_findings_by_pool(by_pool: Mapping[PoolId, Sequence[Finding]], *, as_json: bool) -> None:
    """In text, what every pool has found is printed once, and a pool's passed or skipped checks share a line."""
    if as_json:
        for pool, findings in by_pool.items():
            for finding in findings:
                print_json_with_pool(finding, pool)
        return
    loaded = [findings for findings in by_pool.values() if findings[0].level is Level.OK]
    common = [each for each in loaded[0] if all(each in other for other in loaded)] if loaded[1:] else []
    if common:
        print_findings(f"{next(iter(by_pool)).cluster}: every pool that loads", common)
    for pool, findings in by_pool.items():
        own = [finding for finding in findings if finding not in common]
        problems = [finding for finding in own if finding.level in (Level.WARN, Level.FAIL)]
        troubled = {finding.check for finding in findings if finding.level in (Level.WARN, Level.FAIL)}
        for level, verb in ((Level.SKIP, "not checked"), (Level.OK, "passed")):
            if checks := dict.fromkeys(f.check for f in own if f.level is level and f.check not in troubled):
                problems.append(Finding(verb, level, ", ".join(checks)))
        print_findings(f"{pool.cluster}/{label_of(pool)}", problems)


def print_cluster_status(
    pools: Mapping[PoolId, Status], limits: Mapping[str, tuple[float, float]], *, most: int | None
) -> None:
    statuses = {label_of(pool): status for pool, status in pools.items()}
    first = next(iter(statuses.values()))
    titles = ("", "state", "target", "joined", "limits", "cpus", "mem", "pending", "drains", "an hour")
    rows = [[name, *_cells(status)] for name, status in statuses.items()]
    title = Text.assemble((first.cluster, "bold"), f" at {moment(first.timestamp)}")
    show(title, [("", _totals(list(statuses.values()), limits)), ("Pools", table(titles, rows))], most=None)
    if sections := [section for section in _details(statuses) if section[1]]:
        show(Text(sections[0][0], "bold"), [("", sections[0][1]), *sections[1:]], most=most)


def _totals(statuses: Sequence[Status], limits: Mapping[str, tuple[float, float]]) -> list[Line]:
    instances = sum(len(group.agents) for status in statuses for group in status.resource_groups)
    line = f"{count(instances, 'instance')} in {count(len(statuses), 'pool')}"
    if costs := [status.hourly_cost for status in statuses if status.hourly_cost is not None]:
        unpriced = sum(status.unpriced_instances for status in statuses)
        line += f", for {hourly(sum(costs), unpriced, any(status.estimated_prices for status in statuses))}"
    return [
        Text(line),
        *(
            Text(f"max_{name}: {spell_limit(name, used, limit)}", "yellow" if used >= limit else "")
            for name, (used, limit) in limits.items()
        ),
    ]


def _cells(status: Status) -> list[Text | str]:
    agents = [agent for group in status.resource_groups for agent in group.agents]
    state = Text("paused", "yellow") if status.pause else Text("problem", "red") if _problems(status) else "ok"
    uses = (status.usage[name] for name in ("cpus", "mem"))
    return [
        state,
        f"{status.target_capacity:,}",
        f"{status.non_orphan_fulfilled_capacity:,}",
        f"{status.min_capacity:,} to {status.max_capacity:,}",
        *(f"{use.allocated / use.total:.0%}" if use.total else "-" for use in uses),
        f"{sum(report.count for report in status.pending if not report.pools):,}",
        f"{sum(agent.state is State.DRAINING for agent in agents):,}",
        "-" if status.hourly_cost is None else money(status.hourly_cost),
    ]


def _problems(status: Status) -> list[str]:
    groups = status.resource_groups
    return [
        *(f"nothing is removed: {doubt}" for doubt in status.doubts),
        *(f"{group.id}: {trouble}" for group in groups for trouble in group.troubles),
        *(f"{group.id} is backed off: {group.backoff.cause}" for group in groups if group.backoff),
    ]


def _details(statuses: Mapping[str, Status]) -> Iterator[Section]:
    refused: list[Line] = []
    for report in refused_by_all(report for status in statuses.values() for report in status.pending):
        refused.append(Text(some(report.pods, 3, report.count), "red"))
        refused += [Text(f"  {some(pools, 5)}: {message}") for message, pools in reasons_by_message(report).items()]
    yield "Pods that no pool takes", refused
    taken = {name: [report for report in status.pending if not report.pools] for name, status in statuses.items()}
    yield "Pending pods", columns((name, line) for name, reports in taken.items() for line in pending_lines(reports))
    yield "Pauses", columns((name, Text(str(s.pause), "yellow")) for name, s in statuses.items() if s.pause)
    yield "Problems", columns((name, Text(each, "red")) for name, s in statuses.items() for each in _problems(s))
