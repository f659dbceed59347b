"""The hourly price of an instance type, by zone and market, from the best source that has one."""

import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from enum import StrEnum
from functools import cached_property
from typing import Any, Final, NamedTuple

from clusterman.aws.feed import Feed
from clusterman.aws.price_estimates import estimate_price
from clusterman.aws.pricing_api import CachedPrice, PriceCache, currency_of, read_on_demand_prices
from clusterman.aws.session import Session
from clusterman.aws.spot_history import spot_price_history
from clusterman.core.groups import InstanceType
from clusterman.core.offerings import Market
from clusterman.core.resources import CPU

_SPOT_VALID_SECONDS: Final = 300
_LIST_VALID_SECONDS: Final = 24 * 3600
# For one vCPU. Spot is at most 90% off, which for the cheapest type is about twice this. Emulators return less.
_LOWEST_SPOT_RATE: Final = 0.0001
# Of the on-demand price. It is high so that a guess is not preferred to a real spot price.
_ESTIMATED_SPOT_SHARE: Final = 0.9


class PriceSource(StrEnum):
    CONFIG = "on_demand_prices"
    PRICING_API = "the Pricing API"
    SPOT_HISTORY = "the spot price history"
    ESTIMATE = "an estimate"


class Price(NamedTuple):
    amount: float  # for an hour, in the region's currency
    source: PriceSource

    @property
    def estimated(self) -> bool:
        return self.source is PriceSource.ESTIMATE


class PriceBook:
    """`load` reads prices in the background. `price` answers from the last known ones and never calls AWS."""

    def __init__(
        self,
        session: Session,
        overrides: Mapping[str, float],
        now: Callable[[], float],
        elapsed: Callable[[], float],
        wait_seconds: float,
    ) -> None:
        self._session, self._overrides = session, overrides
        self._now, self._elapsed, self._wait_seconds = now, elapsed, wait_seconds
        self.spot = Feed(
            "read the spot prices",
            self._read_spot,
            elapsed,
            valid_seconds=_SPOT_VALID_SECONDS,
            longest_retry_seconds=_SPOT_VALID_SECONDS,
        )

    @cached_property
    def on_demand(self) -> Feed[float]:
        # Many roles and networks have no access to this API. `status` and `doctor` show the result.
        feed = Feed(
            "read the on-demand prices",
            self._read_on_demand,
            self._elapsed,
            valid_seconds=_LIST_VALID_SECONDS,
            longest_retry_seconds=3600,
            log_level=logging.DEBUG,
        )
        cached, now = self._cache.read(), self._now()
        feed.restore(
            {name: entry.price for name, entry in cached.items() if entry.price is not None},
            {name: now - entry.read_at for name, entry in cached.items() if entry.read_at <= now},
        )
        return feed

    @cached_property
    def currency(self) -> str:
        return currency_of(self._session.region)

    @property
    def problem(self) -> str | None:
        """Why some prices may be missing."""
        late = "AWS did not answer in time" if self.on_demand.loading or self.spot.loading else None
        return self.on_demand.error or self.spot.error or late

    def load(self, on_demand: Collection[str], spot: Collection[str]) -> None:
        """Takes the type names that are used in each market. Waits for at most `wait_seconds`."""
        listed = [name for name in on_demand if name not in self._overrides]
        wanted: list[tuple[Feed[Any], Collection[str]]] = [(self.on_demand, listed), (self.spot, spot)]
        started = [feed for feed, names in wanted if feed.load(names)]
        deadline = time.monotonic() + self._wait_seconds
        for feed in started:
            feed.wait(deadline - time.monotonic())

    def price(self, kind: InstanceType, zone: str, market: Market) -> Price | None:
        if market is Market.ON_DEMAND:
            return self._on_demand_price(kind)
        if amount := self.spot_prices(kind).get(zone):
            return Price(amount, PriceSource.SPOT_HISTORY)
        ceiling = self._on_demand_price(kind)
        return ceiling and Price(round(ceiling.amount * _ESTIMATED_SPOT_SHARE, 6), PriceSource.ESTIMATE)

    def instance_price(self, kind: InstanceType, zone: str, market: Market) -> Price | None:
        """A running spot instance gets no estimate. The estimate is high, so the instance would be replaced for it."""
        price = self.price(kind, zone, market)
        return None if price and price.estimated and market is Market.SPOT else price

    def spot_prices(self, kind: InstanceType) -> dict[str, float]:
        """Returns the real spot prices by zone, without those that are too low to be true."""
        lowest = _LOWEST_SPOT_RATE * kind.resources.get(CPU, 1000) / 1000
        return {zone: price for zone, price in self.spot.values.get(kind.name, {}).items() if price >= lowest}

    def _on_demand_price(self, kind: InstanceType) -> Price | None:
        if kind.name in self._overrides:
            return Price(self._overrides[kind.name], PriceSource.CONFIG)
        if amount := self.on_demand.values.get(kind.name):
            return Price(amount, PriceSource.PRICING_API)
        if self.currency != "USD" or (amount := estimate_price(kind)) is None:
            return None
        # In an expensive region the estimate is too low, and must not make on-demand seem cheaper than spot.
        highest_spot = max(self.spot_prices(kind).values(), default=0)
        return Price(max(amount, round(highest_spot / _ESTIMATED_SPOT_SHARE, 6)), PriceSource.ESTIMATE)

    @cached_property
    def _cache(self) -> PriceCache:
        return PriceCache(self._session.region)

    def _read_on_demand(self, names: list[str]) -> dict[str, float]:
        # A command that waits for the answer does not wait for retries as well.
        found = read_on_demand_prices(self._session, names, retry=not self._wait_seconds)
        known = {**self.on_demand.values, **found}
        self._cache.add({name: CachedPrice(self._now(), known.get(name)) for name in names})
        return found

    def _read_spot(self, names: list[str]) -> dict[str, dict[str, float]]:
        now = self._now()
        found: dict[str, dict[str, float]] = {}
        for _, name, zone, price in spot_price_history(self._session, names, now, now):
            if math.isfinite(price):
                found.setdefault(name, {})[zone] = price
        return found
