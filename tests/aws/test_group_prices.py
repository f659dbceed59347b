"""Prices of instances and types. moto has one spot price for everything, so fleets are priced on the strict EC2."""

import time

import pytest

from clusterman import PoolId
from clusterman.aws.cloud import AwsCloud
from clusterman.aws.descriptions import purchase_options_of
from clusterman.aws.group_prices import GroupPrices, PurchaseOptions
from clusterman.aws.lookups import Lookups
from clusterman.aws.price_book import PriceBook
from clusterman.aws.reads import Reads
from clusterman.aws.session import Session
from clusterman.aws.spot_history import spot_price_history
from clusterman.core.discovery import GroupSelector
from clusterman.core.groups import Group, InstanceType
from clusterman.errors import ObservationError
from clusterman.simulator.faults import Fault
from clusterman.simulator.world import World
from tests.support.lab.aws import REGION, TAG
from tests.support.strict_ec2 import StrictEc2

TYPE, HISTORY = "m5.xlarge", "describe_spot_price_history"


@pytest.fixture
def ec2():
    ec2 = StrictEc2(World(), "sfr")
    ec2.spot_prices = {(1, TYPE, "a"): "0.09", (5, TYPE, "a"): "0.05", (2, TYPE, "b"): "0.07", (3, TYPE, "c"): "0.5"}
    return ec2


def settled(cloud):
    """Returns the groups after the loads that a cycle starts have ended."""
    cloud.groups()
    cloud.catalogue.prices.spot.wait(5)
    return cloud.groups()


def prices(cloud):
    (group,) = settled(cloud)
    return [instance.price for instance in group.instances], group.types[0].price


def priced_type(ec2, on_demand, purchase, zones=("a", "b")):
    prices = GroupPrices(PriceBook(ec2, on_demand, time.time, time.monotonic, 5), Lookups(ec2, Reads(), time.monotonic))
    group = Group("g", 0, zones=zones, types=(InstanceType(TYPE),))
    return prices.priced([(group, purchase)], refresh=True)[0].types[0]


@pytest.fixture
def mixed(ec2):
    """A fleet with two spot instances and one on-demand instance."""
    fleet = ec2.add_fleet(3, {"zones": ("a", "b")})
    fleet.on_demand = {fleet.group.alive[2].id}
    return ec2


def test_spot_is_priced_by_zone_and_on_demand_by_the_config(mixed):
    assert prices(mixed.cloud({TYPE: 0.2})) == ([0.05, 0.07, 0.2], 0.07)
    assert not mixed.cloud({TYPE: 0.2}).groups()[0].estimated_prices


def test_an_instance_has_its_market(mixed):
    assert [instance.market for instance in mixed.cloud().groups()[0].instances] == ["spot", "spot", "on-demand"]


def test_without_the_pricing_api_an_on_demand_price_is_an_estimate(mixed):
    (group,) = mixed.cloud().groups()
    assert [instance.estimated_price for instance in group.instances] == [False, False, True]
    assert group.estimated_prices
    assert group.doubt is None


def test_prices_are_kept_for_minutes_whatever_the_clock_says(ec2):
    ec2.add_fleet(1, {"zones": ("a",)})
    cloud = ec2.cloud()
    prices(cloud)
    for seconds in (3600, -7200):
        ec2.world.step_clock(seconds)
        prices(cloud)
    assert ec2.calls[HISTORY] == 1
    ec2.world.sleep(300)
    prices(cloud)
    assert ec2.calls[HISTORY] == 2


def test_a_failed_lookup_leaves_the_last_known_prices_and_a_doubt(ec2):
    ec2.add_fleet(1, {"zones": ("a",)})
    cloud = ec2.cloud()
    prices(cloud)
    ec2.world.sleep(300)
    ec2.world.faults.inject(HISTORY, Fault.REFUSED)
    (group,) = settled(cloud)
    assert group.types[0].price == 0.05
    assert "could not read the spot prices" in group.doubt
    ec2.world.sleep(10)
    assert settled(cloud)[0].doubt is None


@pytest.mark.parametrize(
    ("split", "on_demand", "highest"),
    [
        ({}, {TYPE: 0.192}, 0.192),
        ({"OnDemandPercentageAboveBaseCapacity": 0}, {}, 0.07),
        ({"OnDemandPercentageAboveBaseCapacity": 0, "OnDemandBaseCapacity": 1}, {TYPE: 0.192}, 0.192),
        ({"OnDemandPercentageAboveBaseCapacity": 50}, {TYPE: 0.06}, 0.07),
        ({"OnDemandPercentageAboveBaseCapacity": 50}, {}, None),
    ],
)
def test_a_type_in_a_mixed_group_has_the_highest_price_of_its_purchase_options(ec2, split, on_demand, highest):
    description = {"MixedInstancesPolicy": {"InstancesDistribution": split}}
    purchase = purchase_options_of(description, Group("g", 0), None, {})
    assert priced_type(ec2, on_demand, purchase).price == highest
    assert ec2.calls[HISTORY] == bool(split)


def test_a_type_with_no_spot_price_in_the_zones_of_its_group_gets_a_high_estimate(ec2):
    kind = priced_type(ec2, {TYPE: 1}, PurchaseOptions(launches_spot=True, launches_on_demand=False), zones=("z",))
    assert kind.price == 0.9
    assert kind.estimated_price


def test_auto_scaling_groups_ask_for_spot_prices_only_if_they_buy_spot(moto):
    session = Session(REGION, moto.door.url)
    cloud = AwsCloud(session, PoolId("lab", "default"), [GroupSelector(tag=TAG)], {TYPE: 0.192})
    moto.add_group("g", 1)
    assert prices(cloud) == ([0.192], 0.192)
    assert "DescribeSpotPriceHistory" not in moto.door.actions()
    moto.add_group("spot")
    data = {"ImageId": "ami-1e749f67", "InstanceType": TYPE, "InstanceMarketOptions": {"MarketType": "spot"}}
    moto.ec2.create_launch_template_version(LaunchTemplateName="spot-template", LaunchTemplateData=data)
    # moto's spot price is too low to be true.
    assert [group.types[0].price for group in cloud.groups()] == [0.192, 0.1728]
    assert "DescribeSpotPriceHistory" in moto.door.actions()


def test_the_history_is_paged_and_oldest_first(ec2):
    ec2.spot_prices |= {(4, TYPE, "b"): "0.08", (6, "other", "a"): "1"}
    changes = [(1, "a", 0.09), (2, "b", 0.07), (3, "c", 0.5), (4, "b", 0.08), (5, "a", 0.05)]
    assert spot_price_history(ec2, {TYPE}, 0, 9) == [(time, TYPE, zone, price) for time, zone, price in changes]
    assert (spot_price_history(ec2, [], 0, 9), ec2.calls[HISTORY]) == ([], 2)
    ec2.spot_prices[7, TYPE, "a"] = "free"
    with pytest.raises(ObservationError, match="malformed"):
        spot_price_history(ec2, {TYPE}, 0, 9)
