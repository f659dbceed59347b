import fnmatch

import pytest

from clusterman.aws.catalogue import Catalogue
from clusterman.core.offerings import Market, Offering
from tests.support.staged_aws import StagedAws, price_list, refuse, type_entry

ZONES = {"m5.xlarge": "ab", "m5.2xlarge": "b", "c5.xlarge": "a"}


def matching(request):
    return [name for name in ZONES if any(fnmatch.fnmatch(name, each) for each in request["Filters"][0]["Values"])]


@pytest.fixture
def aws():
    return StagedAws(
        describe_instance_types=lambda **request: {"InstanceTypes": list(map(type_entry, matching(request)))},
        describe_instance_type_offerings=lambda **request: {
            "InstanceTypeOfferings": [{"InstanceType": n, "Location": z} for n in matching(request) for z in ZONES[n]]
        },
        get_products=price_list({"m5.xlarge": 0.2}),
    )


def loaded(aws, *patterns):
    catalogue = Catalogue(aws, {})
    catalogue.load_types(patterns)
    return catalogue


def test_patterns_select_types_and_an_unknown_name_is_no_error(aws):
    catalogue = loaded(aws, "m5.*", "zz9.large")
    assert sorted(catalogue.types) == ["m5.2xlarge", "m5.xlarge"]
    assert catalogue.has_loaded(["m5.*", "zz9.large"])


def test_a_failed_load_says_why(aws):
    aws.replies["describe_instance_types"] = refuse("UnauthorizedOperation")
    catalogue = loaded(aws, "m5.*")
    assert not catalogue.has_loaded(["m5.*"])
    assert "allow that action" in catalogue.types_error


def test_a_type_is_offered_only_in_its_zones(aws):
    offered = loaded(aws, "m5.*").offered(ZONES, ["a"], [Market.ON_DEMAND])
    assert offered.offerings == (Offering("m5.xlarge", "a", Market.ON_DEMAND, 0.2),)
    assert not offered.estimated_prices


def test_a_type_that_the_pricing_api_lacks_is_marked_as_estimated(aws):
    offered = loaded(aws, "m5.*").offered(ZONES, ["b"], [Market.ON_DEMAND])
    assert {kind.name: kind.estimated_price for kind in offered.types} == {"m5.2xlarge": True, "m5.xlarge": False}
    assert offered.estimated_prices


def test_a_steady_cycle_makes_no_call_and_builds_nothing(aws):
    catalogue = loaded(aws, "m5.*")
    first = catalogue.offered(ZONES, ["a"], [Market.ON_DEMAND])
    aws.calls.clear()
    catalogue.load_types(["m5.*"])
    assert catalogue.offered(ZONES, ["a"], [Market.ON_DEMAND]) is first
    assert aws.calls == []
