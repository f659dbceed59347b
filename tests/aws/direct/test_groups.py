"""The adapter's launches, listings and terminations, on the strict EC2."""

import pytest
from msgspec import structs

from clusterman.core.groups import Lifecycle
from clusterman.core.offerings import Launch, Market, Offering
from clusterman.core.resources import CPU
from clusterman.errors import ActionError, ObservationError, SettlingError, UnconfirmedError
from clusterman.simulator.faults import Fault
from clusterman.simulator.world import World
from tests.support.strict_launches import TYPES, ZONES, StrictLaunches, finish_background_reads

GROUP = "ec2:default"
A, B = ZONES


@pytest.fixture
def ec2():
    ec2 = StrictLaunches(World())
    ec2.spec = structs.replace(ec2.spec, markets=tuple(Market))
    return ec2


@pytest.fixture
def cloud(ec2):
    cloud = ec2.cloud()
    cloud.groups()
    return cloud


def launch(*types, count=1, token="first", market=Market.ON_DEMAND):
    choices = tuple(Offering(name, A, market) for name in types or ["m6a.xlarge"])
    return Launch(token=token, group=GROUP, count=count, choices=choices)


def only(cloud):
    (group,) = cloud.groups()
    return group


def avoided(result):
    return {each.key for each in result.unavailable}


def test_every_type_is_offered_in_each_zone_and_market_with_its_price(cloud):
    prices = {each.key: each.price for each in only(cloud).offerings}
    assert len(prices) == len(TYPES) * 2 * 2
    assert prices[f"m6a.xlarge/{B}/on-demand"] == pytest.approx(0.176)
    assert prices[f"m6a.xlarge/{B}/spot"] == pytest.approx(0.0704)


def test_a_steady_cycle_makes_one_call(ec2, cloud):
    cloud.launch(launch())
    offerings = only(cloud).offerings
    ec2.calls.clear()
    assert only(cloud).offerings is offerings
    assert ec2.calls == {"describe_instances": 1}


def test_on_demand_follows_the_order_of_the_choices_and_not_the_price(ec2, cloud):
    cloud.launch(launch("m6i.xlarge", "c6a.xlarge"))
    assert ec2.running() == {f"m6i.xlarge/{A}/on-demand": 1}


def test_a_shortfall_returns_what_was_launched_and_avoids_that_offering_alone(ec2, cloud):
    ec2.group.stock[f"m6a.xlarge/{A}/on-demand"] = 2
    result = cloud.launch(launch(count=5))
    assert len(result.instances) == 2
    assert avoided(result) == {f"m6a.xlarge/{A}/on-demand"}


def test_a_quota_leaves_smaller_types_and_the_other_market(ec2, cloud):
    ec2.group.vcpu_quota[Market.ON_DEMAND] = 3
    larger = [kind.name for kind in TYPES if kind.resources[CPU] >= 4000]
    assert avoided(cloud.launch(launch())) == {f"{name}/{zone}/on-demand" for name in larger for zone in ZONES}


def test_a_full_subnet_leaves_the_other_zone(ec2, cloud):
    ec2.group.addresses[A] = 0
    assert avoided(cloud.launch(launch())) == {f"{kind.name}/{A}/{market}" for kind in TYPES for market in Market}


def test_a_missing_spot_role_leaves_on_demand(ec2, cloud):
    ec2.error_in_reply = "AuthFailure.ServiceLinkedRoleCreationNotPermitted"
    result = cloud.launch(launch(market=Market.SPOT))
    assert avoided(result) == {f"{kind.name}/{zone}/spot" for kind in TYPES for zone in ZONES}


@pytest.mark.parametrize("code", ["UnauthorizedOperation", "InvalidAMIID.NotFound", "RequestLimitExceeded"])
def test_an_error_that_every_offering_would_get_is_a_refusal(ec2, cloud, code):
    ec2.error_in_reply = code
    with pytest.raises(ActionError, match=code):
        cloud.launch(launch())


def test_a_token_launches_once_across_a_lost_reply_and_a_restart(ec2, cloud):
    ec2.group.unlisted_seconds = 60
    ec2.world.faults.inject("create_fleet", Fault.LOST_REPLY)
    with pytest.raises(UnconfirmedError):
        cloud.launch(launch(count=2))
    result = ec2.cloud().launch(launch(count=2))
    assert [each.id for each in result.instances] == list(ec2.launched)
    assert len(ec2.launched) == 2


def test_a_token_that_was_sent_with_other_tags_finds_its_instances_once_they_are_listed(ec2, cloud):
    ec2.group.unlisted_seconds = 60
    first = cloud.launch(launch())
    ec2.spec = structs.replace(ec2.spec, tags={"team": "web"})
    with pytest.raises(UnconfirmedError):
        ec2.cloud().launch(launch())
    ec2.world.sleep(70)
    assert [each.id for each in ec2.cloud().launch(launch()).instances] == [first.instances[0].id]


def test_a_new_instance_counts_before_it_is_listed_but_cannot_be_terminated_yet(ec2, cloud):
    ec2.group.unlisted_seconds = 60
    (instance,) = cloud.launch(launch()).instances
    assert only(cloud).desired == 1
    with pytest.raises(SettlingError):
        cloud.terminate(GROUP, instance.id, decrement=True)


def test_an_instance_that_ends_before_its_first_listing_stops_counting(ec2, cloud):
    (instance,) = cloud.launch(launch()).instances
    ec2.world.cloud.interrupt(instance.id)
    assert only(cloud).desired == 0


@pytest.mark.parametrize(
    "change",
    [
        {"clusterman:cluster": "other"},
        {"clusterman:pool": "default.mesos"},
        {"aws:autoscaling:groupName": "attached"},
    ],
)
def test_an_instance_of_another_owner_is_neither_listed_nor_terminated(ec2, cloud, change):
    (instance,) = cloud.launch(launch()).instances
    ec2.tags[instance.id] |= change
    with pytest.raises(ActionError, match="is not an instance of"):
        cloud.terminate(GROUP, instance.id, decrement=True)
    assert only(ec2.cloud()).instances == ()


def test_a_renamed_group_keeps_its_instances_with_their_size_and_launches_nothing(ec2, cloud):
    cloud.launch(launch())
    ec2.spec = structs.replace(ec2.spec, name="new", instance_types=("c6a.*",))
    restarted = ec2.cloud()
    restarted.groups()
    _, old = restarted.groups()
    assert (old.id, old.desired) == (GROUP, 1)
    assert [kind.name for kind in old.types] == ["m6a.xlarge"]
    assert old.cannot_launch == "it is no longer in resource_groups"


def test_unused_reservations_are_offered_and_used_first(ec2):
    ec2.group.reservations = {("m6i.xlarge", A): 1}
    cloud = ec2.cloud()
    assert [each.key for each in only(cloud).offerings if each.reserved] == [f"m6i.xlarge/{A}/on-demand"]
    cloud.launch(launch("m6a.xlarge", "m6i.xlarge"))
    assert [(each.type, each.reserved) for each in only(cloud).instances] == [("m6i.xlarge", True)]
    assert not any(each.reserved for each in only(cloud).offerings)


def test_a_failed_listing_blocks_removal_and_not_growth(ec2, cloud):
    cloud.launch(launch())
    ec2.world.faults.deny("describe_instances")
    cloud.launch(launch(token="second"))
    group = only(cloud)
    assert group.desired == 2
    assert group.outdated
    assert "could not list the instances" in group.doubt
    assert group.cannot_launch is None
    with pytest.raises(ObservationError):
        cloud.group(GROUP)


def test_the_cycle_fails_until_the_instances_have_been_listed_once(ec2):
    ec2.world.faults.deny("describe_instances")
    with pytest.raises(ObservationError):
        ec2.cloud().groups()


def test_the_last_known_template_applies_while_it_cannot_be_read(ec2, cloud):
    ec2.world.faults.deny("describe_launch_template_versions")
    ec2.world.sleep(61)
    cloud.groups()
    finish_background_reads()
    assert "could not read the launch template" in only(cloud).doubt
    assert len(cloud.launch(launch()).instances) == 1


def test_unreadable_reservations_cause_no_doubt(ec2):
    ec2.world.faults.deny("describe_capacity_reservations")
    assert only(ec2.cloud()).doubt is None


def test_a_large_pool_describes_only_what_changed_and_sees_the_same_as_a_full_listing(ec2, cloud):
    ec2.group.terminate_seconds = 60
    ended, stale, freed, moved, *_ = (each.id for each in cloud.launch(launch(count=120)).instances)
    ec2.tags[freed]["is_cordoned"] = "true"
    cloud.groups()
    cloud.terminate(GROUP, ended, decrement=True)
    cloud.mark_stale([stale], stale=True)
    del ec2.tags[freed]["is_cordoned"]
    ec2.tags[moved]["clusterman:pool"] = "other.kubernetes"
    ec2.cloud().launch(launch(token="by another process"))
    ec2.world.sleep(301)
    ec2.described = 0
    instances = only(cloud).instances
    assert ec2.described == 2
    assert instances == only(ec2.cloud()).instances
    assert [each.id for each in instances if each.stale] == [stale]
    assert sum(each.lifecycle is Lifecycle.RUNNING for each in instances) == 119
