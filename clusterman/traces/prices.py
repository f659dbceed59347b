"""Hourly prices over time."""

import bisect
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from clusterman.core.wording import moment
from clusterman.errors import ConfigError
from clusterman.traces.files import read_json


class Prices:
    """Each price lasts until the next. The first price also applies to all earlier times."""

    def __init__(self, points: dict[float, float]) -> None:
        self.times = sorted(points)
        self._prices = [points[time] for time in self.times]
        self._spent = [0.0]
        for earlier, later, price in zip(self.times, self.times[1:], self._prices, strict=False):
            self._spent.append(self._spent[-1] + price * (later - earlier) / 3600)

    def at(self, time: float) -> float:
        return self._prices[self._position(time)]

    def between(self, start: float, end: float) -> float:
        """Returns the cost of one instance, billed by the second."""
        first, last = self._position(start), self._position(end)
        if first == last:
            return self._prices[first] * (end - start) / 3600
        edges = self._prices[last] * (end - self.times[last]) - self._prices[first] * (start - self.times[first])
        return self._spent[last] - self._spent[first] + edges / 3600

    def _position(self, time: float) -> int:
        return max(bisect.bisect_right(self.times, time) - 1, 0)


class _Change(msgspec.Struct, rename="pascal"):
    availability_zone: str
    instance_type: str
    spot_price: float
    timestamp: datetime
    product_description: str | None = None


class _History(msgspec.Struct, rename="pascal"):
    spot_price_history: list[_Change]


def read_spot_prices(path: Path, instance_type: str | None, zone: str | None) -> Prices:
    changes = read_json(path, _History, "the output of `aws ec2 describe-spot-price-history`").spot_price_history
    changes = [change for change in changes if (change.product_description or "Linux").startswith("Linux")]
    chosen = [c for c in changes if instance_type in (None, c.instance_type) and zone in (None, c.availability_zone)]
    if len({(change.instance_type, change.availability_zone) for change in chosen}) != 1:
        markets = ", ".join(
            sorted({f"{change.instance_type} in {change.availability_zone}" for change in changes})[:20]
        )
        raise ConfigError(f"{path}: give the group the instance_type and zone of one of its Linux markets: {markets}")
    if not all(0 <= change.spot_price < 1e6 for change in chosen):
        raise ConfigError(f"{path}: has a price that is negative or not a number")
    points: dict[float, float] = {}
    for change in chosen:
        time = change.timestamp.replace(tzinfo=change.timestamp.tzinfo or UTC).timestamp()
        if points.setdefault(time, change.spot_price) != change.spot_price:
            raise ConfigError(f"{path}: has two prices at {moment(time)}; export one --product-descriptions")
    return Prices(points)
