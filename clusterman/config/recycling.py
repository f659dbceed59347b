"""A pool's `node_migration` section."""

from typing import Any, Final

from clusterman.config import schema
from clusterman.config.disruption import node_limit
from clusterman.core.policy import RecyclingPolicy
from clusterman.times import seconds_in

_MIN_UPTIME_SECONDS: Final = 86400


def recycling_of(section: schema.NodeMigration) -> RecyclingPolicy:
    """The section must have no `recycling_errors`."""
    strategy, uptime = section.strategy, _seconds(section.trigger.max_uptime) or 0
    nodes, share = _rate(strategy.rate) or (1, 0.0)
    return RecyclingPolicy(
        max_uptime_seconds=uptime if uptime >= _MIN_UPTIME_SECONDS else None,
        nodes=nodes,
        share=share,
        precedence=strategy.precedence,
        patience_seconds=_seconds(strategy.bootstrap_timeout),
        allowed_failed_drains=strategy.allowed_failed_drains,
    )


def recycling_keys_of(policy: RecyclingPolicy) -> dict[str, Any]:
    return {
        "trigger": {"max_uptime": policy.max_uptime_seconds},
        "strategy": {
            "rate": f"{100 * policy.share:g}%" if policy.share else policy.nodes,
            "precedence": policy.precedence,
            "bootstrap_timeout": policy.patience_seconds,
            "allowed_failed_drains": policy.allowed_failed_drains,
        },
    }


def recycling_errors(section: schema.NodeMigration) -> dict[str, str]:
    """Returns the error messages by config key."""
    strategy = section.strategy
    durations = {
        "trigger.max_uptime": section.trigger.max_uptime,
        "strategy.bootstrap_timeout": strategy.bootstrap_timeout,
    }
    errors = {
        key: f"{value!r:.60} is not allowed; it must be a duration, such as 30m or 14d"
        for key, value in durations.items()
        if value is not None and _seconds(value) is None
    }
    if _rate(strategy.rate) is None:
        errors["strategy.rate"] = (
            f"{strategy.rate!r:.60} is not allowed; it must be 1 or more nodes, or a share such as 10%"
        )
    return {f"node_migration.{key}": message for key, message in errors.items()}


def recycling_warning(section: schema.NodeMigration) -> str | None:
    if section.trigger.max_uptime is None or recycling_of(section).max_uptime_seconds:
        return None
    return "node_migration.trigger.max_uptime is ignored, since it is under one day; a bare number is in seconds"


def _seconds(value: float | str | None) -> float | None:
    if isinstance(value, str):
        return seconds_in(f"{value}s" if value.strip().isdecimal() else value)
    return value if value is not None and 0 <= value < 1e12 else None


def _rate(value: int | str) -> tuple[int, float] | None:
    limit = node_limit(value)
    return (limit.nodes or 1, limit.percent / 100) if limit and (limit.nodes or limit.percent) else None
