import threading
import time
from datetime import UTC, datetime

import pytest

from clusterman.aws.instance_types import to_type_facts
from clusterman.aws.price_book import Price, PriceBook, PriceSource
from clusterman.aws.pricing_api import PriceCache
from clusterman.core.offerings import Market
from tests.support.lab.aws import REGION
from tests.support.staged_aws import StagedAws, price_list, type_entry

NAME, DAY = "m5.xlarge", 86400
KIND = to_type_facts(type_entry(NAME)).kind
LISTED, ESTIMATED = Price(0.2, PriceSource.PRICING_API), Price(0.192, PriceSource.ESTIMATE)


def loaded(aws, overrides=None, now=0, spot=(), wait=5):
    book = PriceBook(aws, overrides or {}, lambda: 1e9 + now, time.monotonic, wait)
    book.load([NAME], spot)
    return book


def on_demand(book):
    return book.price(KIND, "a", Market.ON_DEMAND)


def listing(price=0.2):
    return StagedAws(get_products=price_list({NAME: price}))


def with_spot(price):
    entry = {"Timestamp": datetime.now(UTC), "InstanceType": NAME, "AvailabilityZone": "a", "SpotPrice": price}
    return loaded(StagedAws(describe_spot_price_history={"SpotPriceHistory": [entry]}), spot=[NAME])


def test_the_config_overrides_the_api_which_is_then_not_called():
    aws = listing()
    assert on_demand(loaded(aws, {NAME: 0.1})) == Price(0.1, PriceSource.CONFIG)
    assert aws.calls == []


def test_the_api_overrides_the_estimate():
    assert on_demand(loaded(listing())) == LISTED


@pytest.mark.parametrize(
    "replies", [{}, {"get_products": {"PriceList": ["{"]}}, {"get_products": {"PriceList": ["{}"]}}]
)
def test_a_refusal_or_a_malformed_reply_leaves_the_estimate_and_says_why(replies):
    book = loaded(StagedAws(**replies))
    assert on_demand(book) == ESTIMATED
    assert "could not read the on-demand prices" in book.problem


def test_dollars_are_no_estimate_of_yuan():
    assert on_demand(loaded(StagedAws("cn-north-1"))) is None


def test_a_daemon_does_not_wait_for_the_api():
    answer = threading.Event()
    book = loaded(StagedAws(get_products=lambda **r: answer.wait(10) and price_list({NAME: 0.2})(**r)), wait=0)
    assert on_demand(book) == ESTIMATED
    answer.set()
    book.on_demand.wait(5)
    assert on_demand(book) == LISTED


@pytest.mark.parametrize(("age", "price"), [(DAY - 1, 0.2), (DAY + 1, 0.3), (-DAY, 0.3)])
def test_the_next_process_uses_the_cache_for_a_day(age, price):
    loaded(listing())
    assert on_demand(loaded(listing(0.3), now=age)).amount == price


def test_an_old_cache_is_better_than_an_estimate():
    loaded(listing())
    assert on_demand(loaded(StagedAws(), now=30 * DAY)) == LISTED


def test_the_cache_of_another_region_is_not_used():
    loaded(listing())
    assert on_demand(loaded(StagedAws("eu-west-1"))) == ESTIMATED


@pytest.mark.parametrize("content", [b"", b"\xff", b'{"m5.xlarge": [1e9, -1]}', b'{"m5.xlarge": [1e9', b"[]"])
def test_a_damaged_cache_is_replaced(content):
    loaded(listing(0.3))
    PriceCache(REGION).path.write_bytes(content)
    assert on_demand(loaded(listing())) == LISTED
    assert on_demand(loaded(StagedAws())) == LISTED


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "cache").write_text("")
    assert on_demand(loaded(listing())) == LISTED


def test_a_spot_price_comes_from_the_history_of_its_zone():
    assert with_spot("0.07").price(KIND, "a", Market.SPOT) == Price(0.07, PriceSource.SPOT_HISTORY)


def test_only_a_new_spot_instance_gets_an_estimate():
    book = with_spot("0.07")
    assert book.price(KIND, "b", Market.SPOT) == Price(0.1728, PriceSource.ESTIMATE)
    assert book.instance_price(KIND, "b", Market.SPOT) is None


def test_an_estimate_is_never_below_a_real_spot_price():
    assert on_demand(with_spot("0.27")).amount == 0.3
