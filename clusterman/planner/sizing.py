"""From a request to what the pool should hold. docs/sizing.md works an example through."""

from msgspec import Struct

from clusterman.core.plan import Reason, Usage
from clusterman.core.reasons import ReasonCode
from clusterman.core.resources import TOLERANCE, Request, Resources, round_up
from clusterman.core.wording import duration, figure
from clusterman.planner.pool.members import State
from clusterman.planner.pool.state import PoolState


class Goal(Struct, frozen=True, kw_only=True):
    """The pool should supply `need` and weigh `at_least`, and should be no larger than that takes."""

    need: Resources = Resources()
    at_least: int = 0
    holds: bool = False
    has_request: bool = True  # something tells how much the pool needs
    wanted: float
    most_constrained: str | None = None
    usage: tuple[Usage, ...] = ()
    peaks: tuple[tuple[float, float], ...] = ()
    reasons: tuple[Reason, ...] = ()
    doubts: tuple[Reason, ...] = ()


def size(survey: PoolState, request: Request) -> Goal:
    policy, current = survey.policy, survey.target
    asked = request.stated(policy.excluded_resources)
    if not asked:
        return _hold(survey, Reason(ReasonCode.NO_REQUEST, "the signal asks for nothing, so the target is held"))

    usage = _usage(survey, asked)
    unmeasured = [row.resource for row in usage if row.wanted is None]
    measured = [(row.wanted, row.resource) for row in usage if row.wanted]
    wanted, resource = max(measured, key=lambda entry: entry[0], default=(0.0, None))
    if not any(asked.values()):
        reason = Reason(ReasonCode.ZERO_REQUEST, "the signal asks for zero")
    elif current and not _anything_joined(survey):
        return _hold(survey, Reason(ReasonCode.NOTHING_JOINED, "no node has joined yet, so the target is held"), usage)
    elif resource is None and current:
        return _hold(
            survey, Reason(ReasonCode.NO_MEASURE, "nothing requested can be measured, so the target is held"), usage
        )
    elif resource is None:
        wanted, reason = 1.0, Reason(ReasonCode.FROM_ZERO, "nothing tells how large a node is, so one is tried")
    else:
        reason = _arithmetic(survey, next(row for row in usage if row.resource == resource))
    reasons = [reason]

    offset = survey.snapshot.offset
    if offset:
        wanted = max(wanted + offset, 0.0)
        reasons.append(Reason(ReasonCode.OFFSET, f"a temporary offset of {offset:+g} makes that {figure(wanted)}"))
    need = need_for(survey, {name: amount for name, amount in asked.items() if name not in unmeasured})
    at_least = 0 if resource else round_up(wanted)

    peaks = _with_peak(survey, wanted)
    delayed = min(peaks[0][1], current) if peaks else wanted
    if delayed > wanted:
        at_least = max(at_least, round_up(delayed))
        window = duration(policy.scale_down_delay_seconds)
        reasons.append(
            Reason(ReasonCode.SCALE_DOWN_DELAY, f"{figure(peaks[0][1])} was wanted within the last {window}")
        )

    holds = _within_margin(survey, max(wanted, delayed), asked, reasons)
    return Goal(
        need=Resources() if holds else need,
        at_least=_clamped(survey, current if holds else at_least, current if holds else wanted, reasons),
        holds=holds,
        wanted=wanted,
        most_constrained=resource,
        usage=usage,
        peaks=peaks,
        reasons=tuple(reasons),
        doubts=_unadvertised(survey, asked),
    )


def manual_goal(survey: PoolState, target: int) -> Goal:
    """`survey` has been narrowed to the target, as far as the pool's own limits allow."""
    allowed = survey.policy.min_capacity
    limit = "" if allowed == target else f", and {'min' if allowed > target else 'max'}_capacity is {allowed}"
    reason = Reason(ReasonCode.MANUAL, f"an operator asks for {target}{limit}")
    return Goal(at_least=allowed, wanted=float(target), peaks=survey.memory.peaks, reasons=(reason,))


def need_for(survey: PoolState, asked: dict[str, float]) -> Resources:
    """The supply that puts these amounts at the setpoint, offset included."""
    setpoint, offset, typical = survey.policy.setpoint, survey.snapshot.offset, survey.typical_size
    return Resources(
        **{name: max(amount / setpoint + offset * typical[name], 0.0) for name, amount in asked.items() if amount}
    )


def _hold(survey: PoolState, reason: Reason, usage: tuple[Usage, ...] = ()) -> Goal:
    reasons = [reason]
    return Goal(
        at_least=_clamped(survey, survey.target, survey.target, reasons),
        holds=True,
        has_request=False,
        wanted=float(survey.target),
        usage=usage,
        peaks=survey.memory.peaks,
        reasons=tuple(reasons),
        doubts=_unadvertised(survey, {row.resource: row.requested for row in usage}),
    )


def _anything_joined(survey: PoolState) -> bool:
    return bool(
        survey.serving_weight or survey.in_state(State.UNREADY, State.CORDONED, State.DRAINING, State.INTERRUPTED)
    )


def _usage(survey: PoolState, asked: dict[str, float]) -> tuple[Usage, ...]:
    supply, current, setpoint = survey.supply_at_target, survey.target, survey.policy.setpoint
    rows = []
    for name, amount in asked.items():
        per_weight = supply[name] / current if supply[name] > 0 else survey.typical_size[name]
        wanted: float | None = None if amount else 0.0
        if amount and per_weight > 0:
            # Where only an empty group has the resource, its nodes come on top of the rest.
            wanted = amount / per_weight / setpoint + (0 if supply[name] > 0 else current)
        rows.append(Usage(name, amount, survey.total[name], per_weight or None, wanted))
    return tuple(rows)


def _arithmetic(survey: PoolState, row: Usage) -> Reason:
    return Reason(
        ReasonCode.SETPOINT if survey.target else ReasonCode.FROM_ZERO,
        f"{figure(row.requested)} {row.resource} requested / {figure(row.per_weight or 0)} per weight"
        f" / setpoint {survey.policy.setpoint:g} wants {figure(row.wanted or 0)}",
    )


def _with_peak(survey: PoolState, wanted: float) -> tuple[tuple[float, float], ...]:
    delay = survey.policy.scale_down_delay_seconds
    if not delay:
        return ()
    earlier = (peak for peak in survey.memory.peaks if survey.now - peak[0] <= delay and peak[1] > wanted)
    return (*earlier, (survey.now, wanted))


def _within_margin(survey: PoolState, wanted: float, asked: dict[str, float], reasons: list[Reason]) -> bool:
    policy, current = survey.policy, survey.target
    margin = policy.target_capacity_margin
    if (
        abs(wanted - current) >= margin * current * (1 - TOLERANCE)
        or not policy.min_capacity <= current <= policy.ceiling
    ):
        return False
    supplies = survey.groups.values()
    if wanted > current or any(supply.stuck for supply in supplies):
        measurable = {name: amount for name, amount in asked.items() if survey.typical_size[name]}
        cause = None
        if short := survey.supply_at_target.short_of(Resources(**measurable)):
            cause = f"more {short[0]} are requested than the target supplies"
        elif any(supply.stale for supply in supplies):
            cause = "stale instances need replacing"
        elif any(supply.backoff or supply.stuck for supply in supplies):
            cause = "capacity that failed to arrive needs replacing"
        if cause:
            reasons.append(Reason(ReasonCode.MARGIN_BYPASSED, f"the margin does not apply: {cause}"))
            return False
    reasons.append(
        Reason(ReasonCode.WITHIN_MARGIN, f"{figure(wanted)} is within {margin:.0%} of {current}: the target is held")
    )
    return True


def _clamped(survey: PoolState, at_least: int, wanted: float, reasons: list[Reason]) -> int:
    policy = survey.policy
    if round_up(wanted) < policy.min_capacity:
        reasons.append(Reason(ReasonCode.MIN_CAPACITY, f"min_capacity is {policy.min_capacity}"))
    return int(min(max(at_least, policy.min_capacity), policy.ceiling))


def _unadvertised(survey: PoolState, asked: dict[str, float]) -> tuple[Reason, ...]:
    names = [name for name, amount in asked.items() if amount and survey.total[name] <= 0]
    if not names or not survey.serving_weight:
        return ()
    cure = "if none ever will, add it to autoscaling.excluded_resources"
    return (Reason(ReasonCode.UNADVERTISED_RESOURCE, f"no node advertises the requested {' or '.join(names)}; {cure}"),)
