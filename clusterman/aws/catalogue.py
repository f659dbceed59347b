"""A region's instance types, with the zones that offer them and their prices.

In each cycle, call `load_types`, choose from `types`, and pass the names to `offered`. What is missing or old is
loaded in the background, so `types` is empty in a daemon's first cycle, and prices start as estimates.
"""

import fnmatch
import operator
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Final

from msgspec import Struct, structs

from clusterman.aws.feed import Feed
from clusterman.aws.instance_types import TypeFacts, family_labels, to_type_facts
from clusterman.aws.price_book import Price, PriceBook
from clusterman.aws.session import Session
from clusterman.core.groups import InstanceType
from clusterman.core.offerings import Market, Offering

WAIT_SECONDS: Final = 10.0  # the longest that a one-shot command waits for the types, and then for the prices
_TYPES_VALID_SECONDS: Final = 6 * 3600
_MAX_FILTER_VALUES: Final = 200
_MOST_REMEMBERED: Final = 64


class Offered(Struct, frozen=True):
    """The fields of a direct Group that come from the catalogue."""

    types: tuple[InstanceType, ...] = ()  # with the family labels, and the highest price of their offerings
    offerings: tuple[Offering, ...] = ()
    estimated_prices: bool = False


class Catalogue:
    def __init__(
        self,
        session: Session,
        on_demand_prices: Mapping[str, float],
        now: Callable[[], float] = time.time,
        elapsed: Callable[[], float] = time.monotonic,
        wait_seconds: float = WAIT_SECONDS,
    ) -> None:
        """`wait_seconds` limits the wait for a first load. A reload is never waited for."""
        self._session, self._wait_seconds = session, wait_seconds
        self.prices = PriceBook(session, on_demand_prices, now, elapsed, wait_seconds)
        self._listed = Feed(
            "list the instance types",
            self._read_types,
            elapsed,
            valid_seconds=_TYPES_VALID_SECONDS,
            longest_retry_seconds=300,
        )
        self._types: tuple[object, Mapping[str, TypeFacts]] = None, {}
        self._offered: dict[object, tuple[Sequence[object], Offered]] = {}

    def load_types(self, patterns: Collection[str]) -> None:
        """Takes names, or patterns with `*` and `?`. A name that the region does not have is not an error."""
        if self._listed.load(patterns):
            self._listed.wait(self._wait_seconds)

    def wait_for_types(self, seconds: float) -> None:
        """For a caller that has nothing else to do. `seconds` counts from the start of the load."""
        self._listed.wait(seconds)

    def has_loaded(self, patterns: Collection[str]) -> bool:
        """Whether `types` has everything that matches the patterns."""
        return all(pattern in self._listed.values for pattern in patterns)

    @property
    def types_error(self) -> str | None:
        """Why the last load of the types failed."""
        return self._listed.error

    @property
    def types(self) -> Mapping[str, TypeFacts]:
        """All the loaded types, by name. It is the same object until a fact changes."""
        listed = self._listed.values
        if self._types[0] is not listed:
            self._types = listed, {facts.name: facts for matches in listed.values() for facts in matches}
        return self._types[1]

    def price(self, name: str, zone: str, market: Market) -> Price | None:
        """Never calls AWS. For a running instance, use `instance_price`."""
        return self.prices.price(self._kind(name), zone, market)

    def instance_price(self, name: str, zone: str, market: Market) -> Price | None:
        """Never calls AWS."""
        return self.prices.instance_price(self._kind(name), zone, market)

    def offered(self, names: Collection[str], zones: Collection[str], markets: Collection[Market]) -> Offered:
        """Also loads the prices of these types. Returns the same object until a fact or a price changes."""
        self.prices.load(names, names if Market.SPOT in markets else ())
        key = frozenset(names), frozenset(zones), frozenset(markets)
        inputs = self.types, self.prices.on_demand.values, self.prices.spot.values
        earlier = self._offered.get(key)
        if earlier and all(map(operator.is_, earlier[0], inputs)):
            return earlier[1]
        if len(self._offered) >= _MOST_REMEMBERED:
            self._offered.clear()
        offered = self._build(*key)
        self._offered[key] = inputs, offered
        return offered

    def _kind(self, name: str) -> InstanceType:
        return facts.kind if (facts := self.types.get(name)) else InstanceType(name)

    def _build(self, names: frozenset[str], zones: frozenset[str], markets: frozenset[Market]) -> Offered:
        types, offerings, known = [], [], self.types
        for name in sorted(names & known.keys()):
            facts, own, estimated = known[name], [], False
            for zone in sorted(zones & facts.zones):
                for market in sorted(markets & facts.markets):
                    price = self.prices.price(facts.kind, zone, market)
                    own.append(Offering(name, zone, market, price.amount if price else None))
                    estimated |= bool(price and price.estimated)
            if own:
                highest = max((each.price for each in own if each.price is not None), default=None)
                labels = {**facts.kind.labels, **family_labels(name)}
                types.append(structs.replace(facts.kind, labels=labels, price=highest, estimated_price=estimated))
                offerings += own
        return Offered(tuple(types), tuple(offerings), any(kind.estimated_price for kind in types))

    def _read_types(self, patterns: list[str]) -> dict[str, tuple[TypeFacts, ...]]:
        entries = self._items("describe_instance_types", "InstanceTypes", patterns, MaxResults=100)
        found = {entry["InstanceType"]: to_type_facts(entry) for entry in entries}
        zones: dict[str, set[str]] = {}
        for entry in self._items(
            "describe_instance_type_offerings",
            "InstanceTypeOfferings",
            sorted(found),
            LocationType="availability-zone",
            MaxResults=1000,
        ):
            zones.setdefault(entry["InstanceType"], set()).add(entry["Location"])
        found = {name: structs.replace(facts, zones=frozenset(zones.get(name, ()))) for name, facts in found.items()}
        return {pattern: tuple(found[name] for name in sorted(fnmatch.filter(found, pattern))) for pattern in patterns}

    def _items(self, operation: str, key: str, patterns: Sequence[str], **arguments: Any) -> Iterator[Any]:
        """Uses a filter, because one unknown name in the InstanceTypes parameter fails the whole call."""
        paginator = self._session.client("ec2").get_paginator(operation)
        for start in range(0, len(patterns), _MAX_FILTER_VALUES):
            filters = [{"Name": "instance-type", "Values": patterns[start : start + _MAX_FILTER_VALUES]}]
            for page in paginator.paginate(Filters=filters, **arguments):
                yield from page.get(key, ())
