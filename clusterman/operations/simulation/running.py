"""Runs a simulation or a tuning, and writes its files."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import yaml

from clusterman.errors import ConfigError
from clusterman.operations.simulation.request import SimulationRequest
from clusterman.operations.simulation.scenarios import Scenarios, load_scenarios
from clusterman.operations.simulation.together import load_together
from clusterman.simulator.charts import frontier_chart
from clusterman.simulator.findings import Finding, against_first, against_recording, tuning_findings
from clusterman.simulator.replay import replay
from clusterman.simulator.replay_together import replay_together
from clusterman.simulator.report import render_report
from clusterman.simulator.scoring import Summary, summarise
from clusterman.simulator.timeline import timeline_csv
from clusterman.simulator.tuning import MAX_TRIALS, Tuning, check_history, join_seconds_of, tune
from clusterman.times import seconds_in
from clusterman.traces.files import write_file


class Listener(Protocol):
    """Receives notes and progress during a run, which may take minutes."""

    def note(self, text: str) -> None: ...

    def progress(self, title: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        """The function is called with the number of steps done so far."""


@dataclass(frozen=True)
class SimulationResult:
    start: float
    end: float
    summaries: list[Summary]
    notes: list[str]
    succeeded: bool  # False if a signal failed or lacked a metric
    recorded: Summary | None = None  # what really ran
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class TuningResult:
    goal: float
    tuning: Tuning
    later: list[Summary]  # on the later part of the history: today's settings, then the chosen ones
    settings: dict[str, object] | None  # the chosen ones, in the form of a pool file
    saving: float | None  # as a share of what today's settings cost
    notes: list[str]
    succeeded: bool
    recorded: Summary | None = None  # what really ran in the later part
    findings: Sequence[Finding] = ()

    @property
    def settings_yaml(self) -> str:
        return yaml.safe_dump(self.settings, sort_keys=False) if self.settings else ""


def run_simulation(
    request: SimulationRequest, listener: Listener, timeline: Path | None = None, warm_up: str | None = None
) -> SimulationResult:
    scenarios = _prepare(request, listener, timeline)
    times = scenarios.all[0].trace.times
    skipped = seconds_in(warm_up) if warm_up else 0
    if skipped is None or skipped >= times[-1] - times[0]:
        raise ConfigError("--warm-up: must be an interval, such as 7d, that is shorter than the demand")
    if timeline and len(scenarios.all) > 1:
        raise ConfigError("--timeline describes one run; pass one --pool-config")
    runs = []
    for scenario in scenarios.all:
        with listener.progress(scenario.name, scenario.cycles) as advance:
            runs.append((replay_together if scenario.pools else replay)(scenario, advance))
    summaries = [summarise(run, times[0] + skipped) for run in runs]
    problems = [problem for run in runs for problem in run.problems]
    for problem in problems:
        listener.note(problem)
    notes = [*scenarios.notes, *problems]
    if timeline:
        write_file(timeline, timeline_csv(runs[0]))
    start, recorded, findings, shown = times[0] + skipped, None, against_first(summaries), summaries
    if scenarios.recording:
        runs.insert(0, scenarios.recording.as_run(scenarios.all[0].trace))
        recorded = summarise(runs[0], start)
        findings, shown = against_recording(summaries, recorded), [recorded, *summaries]
    if request.report:
        page = render_report(f"Simulation{_of_pool(scenarios)}", runs, shown, notes, since=start, findings=findings)
        write_file(request.report, page)
    return SimulationResult(start, times[-1], summaries, notes, not problems, recorded, findings)


def run_tuning(request: SimulationRequest, listener: Listener, max_unmet: float) -> TuningResult:
    if request.together is not None:
        raise ConfigError("tune finds the settings of one pool; pass one --pool")
    scenarios = _prepare(request, listener)
    if len(scenarios.all) > 1:
        raise ConfigError("tune starts from one pool's settings; pass one --pool-config")
    cautions = check_history(scenarios.all[0])
    for caution in cautions:
        listener.note(caution)
    notes = [*scenarios.notes, *cautions]
    with listener.progress("tuning", MAX_TRIALS) as advance:
        tuning = tune(scenarios.all[0], max_unmet, advance)
    later, chosen = [summarise(run) for run in tuning.later], tuning.chosen
    problems = [problem for run in tuning.later for problem in run.problems]
    for problem in problems:
        listener.note(problem)
    saving = 1 - later[1].cost / later[0].cost if chosen and later[0].cost else None
    runs, shown, recorded, findings = tuning.later, later, None, tuning_findings(tuning, later, max_unmet, saving)
    if scenarios.recording:
        runs = [scenarios.recording.as_run(runs[0].scenario.trace), *runs]
        recorded = summarise(runs[0])
        findings, shown = findings + against_recording(later[-1:], recorded), [recorded, *later]
    result = TuningResult(
        goal=max_unmet,
        tuning=tuning,
        later=later,
        settings=chosen.knobs.settings(join_seconds_of(scenarios.all[0])) if chosen else None,
        saving=saving,
        notes=[*notes, *problems],
        succeeded=chosen is not None and not problems,
        recorded=recorded,
        findings=findings,
    )
    if request.report:
        title = f"Tuning{_of_pool(scenarios)}, tested on the later part of the history"
        search = frontier_chart(tuning, max_unmet)
        page = render_report(
            title, runs, shown, result.notes, findings=findings, settings=result.settings_yaml, frontier=search
        )
        write_file(request.report, page)
    return result


def _of_pool(scenarios: Scenarios) -> str:
    first = scenarios.all[0]
    if not scenarios.recording:
        return ""
    return f" of {first.pool.cluster}" if first.pools else f" of {first.pool.cluster}/{first.pool.pool}"


def _prepare(request: SimulationRequest, listener: Listener, timeline: Path | None = None) -> Scenarios:
    scenarios = load_scenarios(request) if request.together is None else load_together(request)
    for path in filter(None, (timeline, request.report)):
        if not path.parent.is_dir() or path.is_dir():
            raise ConfigError(f"{path}: cannot be written; name a file in a folder that exists")
        if path.resolve() in [source.resolve() for source in scenarios.input_files]:
            raise ConfigError(f"{path}: is also an input; name another file")
    for note in scenarios.notes:
        listener.note(note)
    return scenarios
