"""From a request to what the pool should hold. docs/sizing.md works an example through."""

from msgspec import Struct, structs

from clusterman.core.plan import Reason, Usage
from clusterman.core.reasons import ReasonCode
from clusterman.core.resources import TOLERANCE, Request, Resources, round_up
from clusterman.core.snapshot import Reading
from clusterman.core.wording import duration, figure, some
from clusterman.planner.pool.members import State
from clusterman.planner.pool.state import PoolState


class Goal(Struct, frozen=True, kw_only=True):
    """The pool should supply `need` and weigh `at_least`, and should be no larger than that takes."""

    need: Resources = Resources()
    at_least: int = 0
    holds: bool = False
    has_request: bool = True  # a signal or an operator said how much the pool needs
    wanted: float
    most_constrained: str | None = None
    usage: tuple[Usage, ...] = ()
    peaks: tuple[tuple[float, float], ...] = ()
    reasons: tuple[Reason, ...] = ()
    doubts: tuple[Reason, ...] = ()
    coming_minimum: int = 0  # a min_capacity that a schedule will soon set


def set_goal(pool: PoolState, reading: Reading) -> tuple[PoolState, Goal]:
    """Returns the pool under the reading's own limits, and its goal."""
    if reading.target is not None:
        pool = pool.within(reading.target, reading.target)
        return pool, _manual_goal(pool, reading.target)
    pool = pool.within(reading.min_capacity, reading.max_capacity)
    return pool, structs.replace(_size(pool, reading.request), coming_minimum=reading.outlook_min_capacity)


def _size(pool: PoolState, request: Request) -> Goal:
    policy, current = pool.policy, pool.target
    asked = request.stated(policy.excluded_resources)
    if not asked:
        return _hold(pool, Reason(ReasonCode.NO_REQUEST, "the signal asks for nothing, so the target is held"))

    usage = _usage(pool, asked)
    unmeasured = [row.resource for row in usage if row.wanted is None]
    measured = [(row.wanted, row.resource) for row in usage if row.wanted]
    wanted, resource = max(measured, key=lambda entry: entry[0], default=(0.0, None))
    if not any(asked.values()):
        reason = Reason(ReasonCode.ZERO_REQUEST, "the signal asks for zero")
    elif current and not _anything_joined(pool):
        return _hold(pool, Reason(ReasonCode.NOTHING_JOINED, "no node has joined yet, so the target is held"), usage)
    elif resource is None and current:
        return _hold(
            pool, Reason(ReasonCode.NO_MEASURE, "nothing requested can be measured, so the target is held"), usage
        )
    elif resource is None:
        wanted, reason = (
            1.0,
            Reason(ReasonCode.FROM_ZERO, "the size of a node is unknown, so one is launched to measure it"),
        )
    else:
        reason = _arithmetic(pool, next(row for row in usage if row.resource == resource))
    reasons = [reason]

    offset = pool.snapshot.offset
    if offset:
        wanted = max(wanted + offset, 0.0)
        reasons.append(Reason(ReasonCode.OFFSET, f"a temporary offset of {offset:+g} makes that {figure(wanted)}"))
    need = need_for(pool, {name: amount for name, amount in asked.items() if name not in unmeasured})
    at_least = 0 if resource else round_up(wanted)

    peaks = _with_peak(pool, wanted)
    delayed = min(peaks[0][1], current) if peaks else wanted
    if delayed > wanted:
        at_least = max(at_least, round_up(delayed))
        window = duration(policy.scale_down_delay_seconds)
        reasons.append(
            Reason(ReasonCode.SCALE_DOWN_DELAY, f"{figure(peaks[0][1])} was wanted within the last {window}")
        )

    holds = _within_margin(pool, max(wanted, delayed), asked, reasons)
    return Goal(
        need=Resources() if holds else need,
        at_least=_clamped(pool, current if holds else at_least, current if holds else wanted, reasons),
        holds=holds,
        wanted=wanted,
        most_constrained=resource,
        usage=usage,
        peaks=peaks,
        reasons=tuple(reasons),
        doubts=_unadvertised(pool, asked),
    )


def _manual_goal(pool: PoolState, target: int) -> Goal:
    """`pool` has been narrowed to the target, as far as the pool's own limits allow."""
    allowed = pool.policy.min_capacity
    limit = "" if allowed == target else f", and {'min' if allowed > target else 'max'}_capacity is {allowed}"
    reason = Reason(ReasonCode.MANUAL, f"an operator asks for {target}{limit}")
    return Goal(at_least=allowed, wanted=float(target), peaks=pool.memory.peaks, reasons=(reason,))


def need_for(pool: PoolState, asked: dict[str, float]) -> Resources:
    """The resources that put these amounts at the setpoint, offset included."""
    offset, typical = pool.snapshot.offset, pool.typical_size
    needs = {name: amount / _setpoint(pool, name, amount) for name, amount in asked.items() if amount}
    return Resources(**{name: max(need + offset * typical[name], 0.0) for name, need in needs.items()})


def _setpoint(pool: PoolState, resource: str, amount: float) -> float:
    """Without buy_headroom, it rises as far as is needed for the busy nodes to be enough."""
    if pool.policy.buy_headroom:
        return pool.policy.setpoint
    supply = pool.resources_in_use[resource] - pool.snapshot.offset * pool.typical_size[resource]
    return max(pool.policy.setpoint, amount / supply) if supply > amount else 1.0


def _hold(pool: PoolState, reason: Reason, usage: tuple[Usage, ...] = ()) -> Goal:
    reasons = [reason]
    return Goal(
        at_least=_clamped(pool, pool.target, pool.target, reasons),
        holds=True,
        has_request=False,
        wanted=float(pool.target),
        usage=usage,
        peaks=pool.memory.peaks,
        reasons=tuple(reasons),
        doubts=_unadvertised(pool, {row.resource: row.requested for row in usage}),
    )


def _anything_joined(pool: PoolState) -> bool:
    return bool(pool.serving_weight or pool.in_state(State.UNREADY, State.CORDONED, State.DRAINING, State.INTERRUPTED))


def _usage(pool: PoolState, asked: dict[str, float]) -> tuple[Usage, ...]:
    supply, current = pool.resources_at_target, pool.target
    rows = []
    for name, amount in asked.items():
        per_weight = supply[name] / current if supply[name] > 0 else pool.typical_size[name]
        wanted: float | None = None if amount else 0.0
        if amount and per_weight > 0:
            # Where only an empty group has the resource, its nodes come on top of the rest.
            wanted = amount / per_weight / _setpoint(pool, name, amount) + (0 if supply[name] > 0 else current)
            wanted += pool.all_unusable[name] / per_weight
        rows.append(Usage(name, amount, pool.total[name], per_weight or None, wanted))
    return tuple(rows)


def _arithmetic(pool: PoolState, row: Usage) -> Reason:
    replaced = ""
    if room := pool.all_unusable[row.resource]:
        names = some(sorted(member.name for member in pool.members() if member.instance.id in pool.unusable))
        replaced = f", which includes {figure(room / (row.per_weight or 1))} for room that no pod can use, on {names}"
    setpoint = f"setpoint {pool.policy.setpoint:g}"
    if (raised := _setpoint(pool, row.resource, row.requested)) > pool.policy.setpoint:
        setpoint = f"{figure(raised)} (above {setpoint}, because buy_headroom is off)"
    return Reason(
        ReasonCode.SETPOINT if pool.target else ReasonCode.FROM_ZERO,
        f"{figure(row.requested)} {row.resource} requested / {figure(row.per_weight or 0)} per weight"
        f" / {setpoint} wants {figure(row.wanted or 0)}{replaced}",
    )


def _with_peak(pool: PoolState, wanted: float) -> tuple[tuple[float, float], ...]:
    delay = pool.policy.scale_down_delay_seconds
    if not delay:
        return ()
    earlier = (peak for peak in pool.memory.peaks if pool.now - peak[0] <= delay and peak[1] > wanted)
    return (*earlier, (pool.now, wanted))


def _within_margin(pool: PoolState, wanted: float, asked: dict[str, float], reasons: list[Reason]) -> bool:
    policy, current = pool.policy, pool.target
    margin = policy.target_capacity_margin
    if (
        abs(wanted - current) >= margin * current * (1 - TOLERANCE)
        or not policy.min_capacity <= current <= policy.ceiling
    ):
        return False
    groups = pool.groups.values()
    if wanted > current or any(group.stuck for group in groups):
        measurable = {name: amount for name, amount in asked.items() if pool.typical_size[name]}
        cause = None
        if short := (pool.resources_at_target - pool.all_unusable).short_of(Resources(**measurable)):
            cause = f"more {short[0]} are requested than the target supplies"
        elif any(group.stale for group in groups):
            cause = "stale instances need replacing"
        elif any(group.backoff or group.stuck for group in groups):
            cause = "capacity that failed to arrive needs replacing"
        if cause:
            reasons.append(Reason(ReasonCode.MARGIN_BYPASSED, f"the margin does not apply: {cause}"))
            return False
    reasons.append(
        Reason(ReasonCode.WITHIN_MARGIN, f"{figure(wanted)} is within {margin:.0%} of {current}: the target is held")
    )
    return True


def _clamped(pool: PoolState, at_least: int, wanted: float, reasons: list[Reason]) -> int:
    policy = pool.policy
    if round_up(wanted) < policy.min_capacity:
        reasons.append(Reason(ReasonCode.MIN_CAPACITY, f"min_capacity is {policy.min_capacity}"))
    return int(min(max(at_least, policy.min_capacity), policy.ceiling))


def _unadvertised(pool: PoolState, asked: dict[str, float]) -> tuple[Reason, ...]:
    names = [name for name, amount in asked.items() if amount and pool.total[name] <= 0]
    if not names or not pool.serving_weight:
        return ()
    hint = "if none ever will, add it to autoscaling.excluded_resources"
    return (Reason(ReasonCode.UNADVERTISED_RESOURCE, f"no node advertises the requested {' or '.join(names)}; {hint}"),)
