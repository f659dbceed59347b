"""The tasks on each agent. A task's usage includes its share of its executor's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Final

from msgspec import Struct

from clusterman.core.resources import Resources
from clusterman.mesos import wire

_TERMINAL: Final = frozenset(f"TASK_{state}" for state in ("FINISHED", "FAILED", "KILLED", "ERROR", "DROPPED", "GONE"))


class Work(Struct):
    """A task, or an executor that has none."""

    framework: wire.Framework
    id: str
    name: str
    agent: str
    uses: Resources
    executor: str = ""
    role: str = ""
    started: float = 0
    terminating: bool = False


def resources_of(scalars: wire.Scalars) -> Resources:
    """Mesos's megabytes are not converted, so that signals and stored metrics match the master's figures."""
    return Resources(scalars.cpus, scalars.mem, scalars.disk, scalars.gpus)


def excess(used: Resources, explained: Iterable[Work]) -> Resources:
    """Mesos counts in thousandths, so anything finer is float error."""
    left = used - Resources.total(work.uses for work in explained)
    return Resources(*(max(round(amount, 3), 0) for amount in (left.cpus, left.mem, left.disk, left.gpus)))


def work_by_agent(frameworks: Iterable[wire.Framework]) -> dict[str, list[Work]]:
    found = defaultdict(list)
    for framework in frameworks:
        for work in _work_of(framework):
            found[work.agent].append(work)
    return found


def _work_of(framework: wire.Framework) -> Iterator[Work]:
    tasks = [
        Work(
            framework,
            task.id or f"task-{position}",
            task.name,
            task.slave_id,
            resources_of(task.resources),
            task.executor_id,
            task.role or framework.role,
            task.statuses[0].timestamp if task.statuses else 0,
            task.state == "TASK_KILLING",
        )
        for position, task in enumerate(framework.tasks)
        if task.state not in _TERMINAL
    ]
    # An executor moves with its tasks, so they need room for it on another agent too.
    if framework.executors is None:
        _share(excess(resources_of(framework.used_resources), tasks), [t for t in tasks if t.executor] or tasks)
    served = defaultdict(list)
    for task in tasks:
        served[task.agent, task.executor].append(task)
    for executor in framework.executors or ():
        name, uses = f"executor-{executor.executor_id}", resources_of(executor.resources)
        if its_tasks := served.get((executor.slave_id, executor.executor_id)):
            _share(uses, its_tasks)
        else:
            yield Work(framework, name, name, executor.slave_id, uses, role=framework.role)
    yield from tasks


def _share(overhead: Resources, tasks: list[Work]) -> None:
    """Splits the overhead into whole millicores and gpus. The first task gets the remainder, so the sum is exact."""
    if tasks:
        n = len(tasks)
        each = Resources(overhead.cpus * 1000 // n / 1000, overhead.mem // n, overhead.disk // n, overhead.gpus // n)
        tasks[0].uses += overhead - each * n
        for task in tasks:
            task.uses += each
