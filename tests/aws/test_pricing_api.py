import pytest

from clusterman.aws.pricing_api import read_on_demand_prices
from clusterman.aws.session import Session
from clusterman.errors import ObservationError
from tests.support.lab.aws import REGION
from tests.support.public_data import public_file
from tests.support.staged_aws import StagedAws, price_list, product


def read(aws, *names):
    return read_on_demand_prices(aws, names, retry=False)


def test_a_recorded_reply_gives_its_on_demand_price_and_not_a_reserved_one():
    item = public_file("spot/m5_large_on_demand_product.json").read_text()
    assert read(StagedAws(get_products={"PriceList": [item]}), "m5.large") == {"m5.large": 0.096}


@pytest.mark.parametrize(
    "item", [product("a.b", 0), product("a.b", "NaN"), product("a.b", 1, unit="Quantity"), product("a.b", 1, "CNY")]
)
def test_what_is_not_an_hourly_price_in_the_currency_of_the_region_is_skipped(item):
    assert read(StagedAws(get_products={"PriceList": [item]}), "a.b") == {}


@pytest.mark.parametrize(("types", "calls"), [(2, 2), (21, 3), (250, 3)])
def test_many_types_are_read_by_listing_the_region(types, calls):
    prices = {f"t{n}.large": n + 1 for n in range(250)}
    wanted, aws = dict(list(prices.items())[:types]), StagedAws(get_products=price_list(prices))
    assert read(aws, *wanted) == wanted
    assert len(aws.calls) == calls


def test_a_metal_type_may_be_listed_only_as_dedicated():
    def reply(**request):
        dedicated = any(each["Value"] == "Dedicated" for each in request["Filters"])
        return {"PriceList": [product("u.metal", 9)] * dedicated}

    assert read(StagedAws(get_products=reply), "u.metal") == {"u.metal": 9}


@pytest.mark.parametrize(
    ("region", "endpoint", "currency"),
    [("sa-east-1", "us-east-1", "USD"), ("eu-west-1", "eu-central-1", "USD"), ("cn-north-1", "cn-northwest-1", "CNY")],
)
def test_a_region_is_priced_by_the_endpoint_of_its_partition(region, endpoint, currency):
    aws = StagedAws(region, get_products=price_list({"a.b": 2}, currency))
    assert read(aws, "a.b") == {"a.b": 2}
    assert aws.regions["pricing"] == endpoint
    assert {"Type": "TERM_MATCH", "Field": "regionCode", "Value": region} in aws.requests("get_products")[0]["Filters"]


def test_govcloud_has_no_pricing_api():
    with pytest.raises(ObservationError, match="no Pricing API for us-gov-west-1"):
        read(StagedAws("us-gov-west-1"), "a.b")


def test_pricing_follows_the_endpoint_in_the_config(moto):
    read(Session(REGION, moto.door.url), "a.b")
    assert moto.door.actions() == ["GetProducts"]


def test_pricing_follows_the_endpoint_in_the_environment(moto, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.door.url)
    read(Session(REGION), "a.b")
    assert moto.door.actions() == ["GetProducts"]


@pytest.mark.parametrize(
    ("ec2", "called"), [("http://127.0.0.1:5000", False), ("https://vpce-1.ec2.us-west-2.vpce.amazonaws.com", True)]
)
def test_aws_is_not_asked_for_prices_if_ec2_is_an_emulator(monkeypatch, ec2, called):
    """Staged clients send nothing, whatever their endpoint is said to be."""
    aws = StagedAws(get_products=price_list({}))
    monkeypatch.setattr(aws.client("ec2").meta, "_endpoint_url", ec2)
    monkeypatch.setattr(aws.client("pricing").meta, "_endpoint_url", "https://api.pricing.us-east-1.amazonaws.com")
    if called:
        read(aws, "a.b")
    else:
        with pytest.raises(ObservationError, match="AWS_ENDPOINT_URL_PRICING"):
            read(aws, "a.b")
    assert bool(aws.calls) is called
