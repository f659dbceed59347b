"""Numbers, times and lists formatted for messages."""

from collections.abc import Sequence
from datetime import UTC, datetime


def count(number: float, noun: str) -> str:
    return f"{figure(number)} {noun}{'' if number == 1 else 's'}"


def figure(number: float) -> str:
    if 0 < abs(number) < 0.01:
        return f"{number:.2g}"
    return f"{number:,.2f}".rstrip("0").rstrip(".")


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def hourly(cost: float, unpriced: int, estimated: bool = False) -> str:
    without = f", without {count(unpriced, 'instance')} of unknown price" if unpriced else ""
    return per_hour(cost, estimated) + without


def per_hour(amount: float, estimated: bool) -> str:
    return f"{'an estimated ' * estimated}{money(amount)} an hour"


def money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 1 else f"{amount:.3f}"


def moment(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def some(names: Sequence[str], most: int = 3, total: int | None = None) -> str:
    shown = names[:most]
    hidden = (len(names) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {hidden:,} more" if hidden > 0 else "")


def printable(text: str) -> str:
    """Replaces control characters with spaces, so that a name or a reason cannot send commands to a terminal."""
    return text if text.isprintable() else "".join(each if each.isprintable() else " " for each in text)
