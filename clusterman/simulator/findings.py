"""The tables and sentences about runs, which the terminal and the report both show."""

from collections.abc import Sequence
from typing import NamedTuple

from clusterman.simulator.scoring import GroupSummary, Summary
from clusterman.simulator.tuning import Tuning


class Finding(NamedTuple):
    text: str
    is_problem: bool = False


def summary_rows(summaries: Sequence[Summary]) -> list[tuple[str, ...]]:
    """Returns a row of titles, and then rows that have a title and a cell for each run."""

    def row(title: str, field: str, style: str) -> tuple[str, ...]:
        values = (getattr(summary, field) for summary in summaries)
        return title, *("" if value is None else format(value, style) for value in values)

    rows = [
        ("", *(summary.name for summary in summaries)),
        row("Cost", "cost", ",.2f"),
        row("Node-hours", "node_hours", ",.1f"),
        row("Idle share", "idle_share", ".1%"),
        row("Unmet share", "unmet_share", ".3%"),
        row("Minutes short", "minutes_short", ",.0f"),
        row("Launches", "launches", ","),
    ]
    if any(summary.interruptions for summary in summaries):
        rows.append(row("Interruptions", "interruptions", ","))
    if any(summary.evictions is not None for summary in summaries):
        rows.append(row("Evictions", "evictions", ","))
    if any(summary.replacements for summary in summaries):
        rows.append(row("Replacements", "replacements", ","))
    if any(summary.median_wait_seconds is not None for summary in summaries):
        rows += [
            row("Median wait, s", "median_wait_seconds", ",.0f"),
            row("99th-percentile wait, s", "p99_wait_seconds", ",.0f"),
        ]
    return [
        *rows,
        row("Cost, lower bound", "lower_bound_cost", ",.2f"),
        row("Node-hours, lower bound", "lower_bound_node_hours", ",.1f"),
    ]


def group_rows(summaries: Sequence[Summary]) -> list[tuple[str, ...]]:
    """Returns no rows unless a run has several groups. A group's runs are next to each other."""
    if all(len(summary.groups) < 2 for summary in summaries):
        return []
    runs: dict[str, list[tuple[str, GroupSummary]]] = {}
    for summary in summaries:
        for group in summary.groups:
            runs.setdefault(group.name, []).append((summary.name, group))
    has_gpus = any(group.gpu_hours for summary in summaries for group in summary.groups)
    several = len(summaries) > 1
    rows = [("Group", *["Run"] * several, "Cost", "Node-hours", *["GPU-hours"] * has_gpus, "Most nodes", "Launches")]
    for name, each in runs.items():
        for position, (run, group) in enumerate(each):
            hours = [f"{group.node_hours:,.1f}", *[f"{group.gpu_hours:,.1f}"] * has_gpus]
            counts = f"{group.most_nodes:,}", f"{group.launches:,}"
            rows.append(("" if position else name, *[run] * several, f"{group.cost:,.2f}", *hours, *counts))
    return rows


def against_recording(summaries: Sequence[Summary], recorded: Summary) -> list[Finding]:
    return [_compare(summary, recorded, "what really ran") for summary in summaries]


def against_first(summaries: Sequence[Summary]) -> list[Finding]:
    return [_compare(summary, summaries[0], f'"{summaries[0].name}"') for summary in summaries[1:]]


def tuning_findings(tuning: Tuning, later: Sequence[Summary], goal: float, saving: float | None) -> list[Finding]:
    if tuning.chosen is None:
        least = min(trial.summary.unmet_share for trial in tuning.trials)
        advice = "Raise --max-unmet, min_capacity or max_capacity, or make nodes join sooner."
        return [Finding(f"Nothing tried leaves at most {goal:.3%} unmet; the least was {least:.3%}. {advice}", True)]
    findings, unmet = [], later[1].unmet_share
    if saving is not None:
        findings.append(Finding(f"The tuned settings cost {_difference(saving)} today's settings cost."))
    if unmet > goal:
        advice = "the later history is harder. Lower --max-unmet to be safe."
        findings.append(Finding(f"That misses the goal of {goal:.3%}, with {unmet:.3%} unmet: {advice}", True))
    else:
        findings.append(Finding(f"They leave {unmet:.3%} of the demand unmet, which meets the goal of {goal:.3%}."))
    return findings


def _compare(summary: Summary, baseline: Summary, baseline_name: str) -> Finding:
    costs = f"{summary.cost:,.2f} against {baseline.cost:,.2f}"
    if baseline.cost:
        costs = f"{_difference(1 - summary.cost / baseline.cost)} {baseline_name} ({costs})"
    unmet = f"{summary.unmet_share:.3%} of the demand unmet, against {baseline.unmet_share:.3%}"
    return Finding(f'"{summary.name}" costs {costs}, and leaves {unmet}.')


def _difference(saving: float) -> str:
    return f"{abs(saving):.1%} {'less' if saving >= 0 else 'more'} than"
