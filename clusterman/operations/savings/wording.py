"""The sentences that the terminal and the report share."""

from collections.abc import Mapping

from clusterman.core.wording import count, some
from clusterman.operations.savings.results import HOURS_A_MONTH, Obstacle, Option, Savings, Step
from clusterman.planner.pool.inference import THRIFTY_SAVING_PER_EVICTION

STEP_TITLES = {"pack": "Pack today's groups", "change_types": "Change instance types"}


def monthly(hourly: float) -> str:
    dollars = round(hourly * HOURS_A_MONTH)
    return f"{'-' * (dollars < 0)}${abs(dollars):,}"


def saved(before: float, after: float) -> str:
    """The difference of the two amounts as they are printed, so that a reader's own subtraction agrees."""
    return monthly((round(before * HOURS_A_MONTH) - round(after * HOURS_A_MONTH)) / HOURS_A_MONTH)


def share_saved(before: float, after: float) -> str:
    return f"{round(100 * (1 - after / before)) if before else 0}%"


def types(numbers: Mapping[str, int], most: int = 3) -> str:
    listed = [f"{number} {name}" for name, number in numbers.items()]
    others = sum(list(numbers.values())[most:])
    return ", ".join(listed[:most]) + (f" and {count(others, 'other node')}" if others else "")


def describe_step(step: Step) -> str:
    if not (step.removed or step.added):
        return "nothing to gain"
    changes = (("remove", step.removed), ("add", step.added))
    return "; ".join(f"{verb} {types(numbers)}" for verb, numbers in changes if numbers)


def outline_step(step: Step, nodes_before: int) -> str:
    if not (step.removed or step.added):
        return "nothing to gain"
    if step.step == "change_types" and step.added:
        return f"to {some(list(step.added))}"
    return f"from {nodes_before:,} to {count(step.nodes, 'node')}"


def describe_option(option: Option, savings: Savings) -> str:
    pods = count(option.pods, "pod")
    if option.option == "spot":
        return f"{pods} with replicas and no volumes, at {savings.spot_discount:.0%} off"
    return f"{pods} that do not ask for amd64, if their images allow"


def describe_obstacle(obstacle: Obstacle) -> str:
    return f"{obstacle.kind} {obstacle.name} {obstacle.cause}"


def assumptions(savings: Savings) -> list[str]:
    headroom = f"each pool keeps at least {1 - savings.setpoint:.0%} free (--setpoint {savings.setpoint:g})"
    if savings.setpoint == 1:
        headroom = "no headroom is kept; --setpoint 0.8 would keep a fifth of each pool free"
    pace = f"consolidation.min_saving_per_eviction is {savings.min_saving_per_eviction:g}"
    if savings.min_saving_per_eviction <= THRIFTY_SAVING_PER_EVICTION:
        pace += "; its default saves less"
    return [headroom, pace, *savings.assumptions]


def describe_unpriced(savings: Savings, most: int = 3) -> list[str]:
    by_type: dict[str, list[str]] = {}
    for each in savings.unpriced:
        by_type.setdefault(each.type or "no instance type", []).append(each.node)
    return [f"{name}: {some(nodes, most)}" for name, nodes in sorted(by_type.items())]
