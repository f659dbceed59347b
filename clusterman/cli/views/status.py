"""A pool's status, for a person to read."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from clusterman.cli.views.consolidation import consolidation_sections
from clusterman.cli.views.disruption import disruption_sections
from clusterman.cli.views.output import Line, Section, columns, show, table
from clusterman.cli.views.record import amount, pending_lines
from clusterman.core.nodes import Levels
from clusterman.core.offerings import Market
from clusterman.core.resources import CPU, DISK, MB, MEMORY
from clusterman.core.wording import count, duration, figure, hourly, moment
from clusterman.planner.pool.members import State
from clusterman.planner.reports.status import Agent, GroupStatus, Status

_MOST_NODES = 20
_BAR = 20
_STYLES = {State.SERVING: "", State.BOOTING: "cyan", State.STARTING: "cyan", State.DRAINING: "yellow"}


def print_status(status: Status, *, verbose: bool, only_idle: bool, only_orphans: bool) -> None:
    title = Text.assemble((f"{status.cluster}/{status.pool}", "bold"), f" at {moment(status.timestamp)}")
    agents = [agent for group in status.resource_groups for agent in group.agents]
    if only_idle or only_orphans:
        listed = [a for a in agents if (only_idle and a.node and not a.task_count) or (only_orphans and not a.node)]
    elif verbose:
        listed = agents
    else:
        listed = sorted(agents, key=lambda agent: (agent.state is State.SERVING, not agent.stale))[:_MOST_NODES]
    nodes = list(_nodes(status, listed))
    if len(listed) < len(agents):
        nodes.append(("", [Text(f"{len(listed):,} of {count(len(agents), 'instance')} listed; -v lists all", "dim")]))
    numa = [("NUMA zones", _numa(listed))] if verbose else []
    most = None if verbose else 10
    show(
        title,
        [*_overview(status), *nodes, *numa, *((h, _truncated(ls, most)) for h, ls in _problems(status))],
        most=None,
    )


def _truncated(lines: Sequence[Line], most: int | None) -> Sequence[Line]:
    if most is None or len(lines) <= most:
        return lines
    return [*lines[:most], Text(f"and {len(lines) - most:,} more; -v lists all", "dim")]


def _overview(status: Status) -> Iterator[Section]:
    lines = [
        Text(
            f"target {status.target_capacity:,}, running {status.fulfilled_capacity:,}, "
            f"joined {status.non_orphan_fulfilled_capacity:,}; "
            f"limits {status.min_capacity:,} to {status.max_capacity:,}"
        )
    ]
    if status.hourly_cost is not None:
        limit = "" if status.max_hourly_cost is None else f"; max_hourly_cost is {status.max_hourly_cost:g}"
        cost = hourly(status.hourly_cost, status.unpriced_instances, status.estimated_prices)
        lines.append(Text(f"costs {cost}{limit}"))
    lines += [Text(str(status.pause), "bold yellow")] if status.pause else []
    lines += [Text(f"an offset of {status.offset:+g} is active", "yellow")] if status.offset else []
    yield "", lines + [Text(f"nothing is removed: {doubt}", "red") for doubt in status.doubts]

    rows: list[list[Text | str]] = []
    for name, use in status.usage.items():
        if use.total and (use.allocated or name in ("cpus", "mem")):
            share = use.allocated / use.total
            cells = ["#" if position < round(share * _BAR) else "." for position in range(_BAR)]
            cells.insert(round(status.setpoint * _BAR), "|")
            bar = Text("".join(cells), "yellow" if share > status.setpoint else "green")
            rows.append([name, bar, f"{share:4.0%}", f"{amount(name, use.allocated)} of {amount(name, use.total)}"])
    yield f"Utilisation, against a setpoint of {status.setpoint:.0%}", columns(rows)
    yield "Resources", table(("", "capacity", "allocatable", "available"), _levels(status.levels))
    groups = [
        [group.id, group.status, f"{group.target_capacity:,}", f"{group.fulfilled_capacity:,}", _states(group)]
        for group in status.resource_groups
    ]
    yield "Groups", table(("", "status", "target", "running", "instances"), groups)


def _levels(levels: Mapping[str, Levels]) -> list[list[str]]:
    def formatted(name: str, number: int) -> str:
        if name in (MEMORY, DISK) or name.startswith("hugepages-"):
            return f"{number / MB:,.0f} MB"
        return figure(number / 1000 if name == CPU else number)

    return [
        [name, *(formatted(name, number) for number in (level.capacity, level.allocatable, level.available))]
        for name, level in levels.items()
        if level.capacity
    ]


def _states(group: GroupStatus) -> str:
    return ", ".join(f"{n:,} {state}" for state, n in Counter(agent.state for agent in group.agents).most_common())


def _nodes(status: Status, listed: list[Agent]) -> Iterator[Section]:
    ids = {agent.instance_id for agent in listed}
    for group in status.resource_groups:
        agents = [agent for agent in group.agents if agent.instance_id in ids]
        # EC2 node names share a suffix, which would take up to 30 of the 80 columns.
        short = [
            _name(agent).partition(".")[0] if _name(agent).endswith(".internal") else _name(agent) for agent in agents
        ]
        rows = [[name, *_node_cells(agent)] for name, agent in zip(short, agents, strict=True)]
        yield f"Nodes of {group.id}", table(("", "state", "type", "age", "tasks", "cpus", "mem"), rows)


def _name(agent: Agent) -> str:
    return agent.node or agent.instance_id


def _node_cells(agent: Agent) -> list[Text | str]:
    marks = [agent.state.value, *["stale"] * agent.stale, *["protected"] * bool(agent.protection)]
    uses = (agent.resources[name] for name in ("cpus", "mem"))
    return [
        Text(
            ",".join(marks[1:] if agent.state is State.SERVING and marks[1:] else marks),
            _STYLES.get(agent.state, "red"),
        ),
        agent.market.instance + " spot" * (agent.capacity_type is Market.SPOT),
        duration(agent.uptime),
        str(agent.task_count) if agent.node else "-",
        *(f"{use.allocated / use.total:.0%}" if use.total else "-" for use in uses),
    ]


def _numa(agents: list[Agent]) -> list[Line]:
    rows = [
        [_name(agent), zone.name, *row] for agent in agents for zone in agent.numa_zones for row in _levels(zone.levels)
    ]
    return table(("", "zone", "", "capacity", "allocatable", "available"), rows)


def _problems(status: Status) -> Iterator[Section]:
    now, groups = status.timestamp, status.resource_groups
    agents = [agent for group in groups for agent in group.agents]
    yield (
        "Migrations",
        [
            Text(
                f"{each.resource_name} ({each.status}) wants {each.wants}"
                + (f": {each.message}" if each.message else "")
            )
            for each in status.migrations
        ],
    )
    yield from disruption_sections(status.disruption)
    yield from consolidation_sections(status.replacement, status.expensive, now, status.estimated_prices)
    yield "Pending pods", pending_lines(status.pending)
    yield "Rejected pods", [Text(f"{rejection.pod} {rejection.story}") for rejection in status.rejections]
    yield (
        "Drains",
        columns(
            [
                (_name(agent), f"for {duration(now - agent.draining_since)}, {count(agent.task_count, 'task')} left")
                for agent in agents
                if agent.draining_since is not None
            ]
        ),
    )
    backoffs = [f"{g.id}: for {duration(g.backoff.until - now)} more: {g.backoff.cause}" for g in groups if g.backoff]
    backoffs += [
        f"{_name(agent)}: its last removal did not finish; next try in {duration(agent.drain_backoff_until - now)}"
        for agent in agents
        if agent.drain_backoff_until
    ]
    backoffs += [f"{g.id}: {key} is avoided for now: {cause}" for g in groups for key, cause in g.unavailable.items()]
    yield "Back-offs", [Text(line, "yellow") for line in backoffs]
    yield "Problems", [Text(f"{group.id}: {problem}", "red") for group in groups for problem in group.troubles]
