"""A launch happens once, whatever happens to its call, to the store or to the process."""

import pytest

from clusterman.core.launches import UPCOMING_SECONDS
from clusterman.core.offerings import Market
from clusterman.core.record import PoolId
from clusterman.simulator.faults import Crash, Fault
from clusterman.simulator.instance_types import SimulatedType
from tests.support.builders import *

SMALL = SimulatedType("small", size(4), price=0.1, spot_price=0.03)
ONLY_PODS = Asks(cpus=1)  # no headroom


def needing_two_nodes(types=(SMALL,), **settings):
    """Reads show a new instance only after 100 s, and its node joins after that."""
    world = World()
    settings = {"zones": ("a",), "unlisted_seconds": 100, "join_seconds": 120, **settings}
    group = world.add_direct_group("nodes", types, **settings)
    deploy(world, "web", 3, 2)
    return world, group


def crash_at(world, call):
    world.faults.inject(call, Fault.CRASH)
    with pytest.raises(Crash):
        once(world, ONLY_PODS)
    world.sleep(5)


def test_instances_of_a_reply_count_until_reads_show_them():
    world, _ = needing_two_nodes()
    minutes(world, 6, ONLY_PODS)
    assert world.cloud.launches == 2
    assert not world.store.memory().launches.open


def test_the_token_is_stored_before_the_call():
    world, _ = needing_two_nodes()
    stored = []
    world.faults.before("launch", lambda: stored.extend(each.launch for each in world.store.memory().launches.open))
    assert once(world, ONLY_PODS).launches == tuple(stored) != ()


@pytest.mark.parametrize("fault", [Fault.LOST_REPLY, Fault.LOST_REQUEST])
def test_a_call_without_a_reply_is_repeated_with_its_token(fault):
    world, _ = needing_two_nodes()
    world.faults.inject("launch", fault, times=2)
    minutes(world, 6, ONLY_PODS)
    assert (len(world.cloud.requests), world.cloud.launches) == (1, 2)


@pytest.mark.parametrize("call", ["store.save_memory", "launch"])
def test_a_crash_before_or_after_the_call_launches_once(call):
    world, _ = needing_two_nodes()
    world.sleep(597)  # so that the restart would derive another token
    crash_at(world, call)
    minutes(world, 4, ONLY_PODS)
    assert world.cloud.launches == 2
    assert not world.cluster.pending


def test_a_refused_repeat_does_not_show_that_nothing_launched():
    world, _ = needing_two_nodes(unlisted_seconds=50)
    crash_at(world, "launch")
    world.faults.inject("launch", Fault.REFUSED, times=3)
    minutes(world, 4, ONLY_PODS)
    assert world.cloud.launches == 2


def test_a_crash_while_the_store_is_down_launches_once():
    world, _ = needing_two_nodes()
    world.faults.deny("store")
    crash_at(world, "launch")
    minutes(world, 4, ONLY_PODS)
    assert world.cloud.launches == 2


def test_a_restart_without_the_store_does_not_reuse_the_token_of_running_instances():
    world, _ = needing_two_nodes(unlisted_seconds=0)
    world.faults.deny("store")
    minutes(world, 3, ONLY_PODS)
    deploy(world, "api", 3, 2)
    once(world, ONLY_PODS)
    assert world.cloud.launches == 4


def test_pools_of_the_same_name_in_two_clusters_use_other_tokens():
    (one, _), (other, _) = needing_two_nodes(), needing_two_nodes()
    other.pool = PoolId("another", one.pool.pool)
    assert plan(one).launches[0].token != plan(other).launches[0].token


def test_a_dry_run_does_not_count_what_it_did_not_launch():
    world, _ = needing_two_nodes()
    autoscaler = world.autoscaler(generous(), ONLY_PODS)
    assert [autoscaler.dry_run().current_target for _ in range(2)] == [0, 0]


def test_an_instance_that_reads_never_show_is_replaced():
    world, _ = needing_two_nodes(unlisted_seconds=1e6, never_join=True)
    minutes(world, UPCOMING_SECONDS // 60 + 1, ONLY_PODS)
    assert world.cloud.launches == 4


def test_an_instance_that_reads_do_not_show_yet_is_not_terminated():
    world, _ = needing_two_nodes()
    world.cluster.pending.clear()
    once(world, Asks(cpus=8))
    world.sleep(10)
    assert removed(once(world, Asks(cpus=0))) == []


def test_a_shortfall_is_followed_at_once_by_the_next_offering():
    world, group = needing_two_nodes(markets=(Market.SPOT, Market.ON_DEMAND), stock={"small/a/spot": 1})
    world.cycle(world.autoscaler(generous(max_weight_to_add=2), ONLY_PODS), period=10)
    assert [instance.market for instance in group.alive] == [Market.SPOT, Market.ON_DEMAND]


def test_on_demand_follows_soon_when_a_large_catalogue_has_no_spot():
    types = [SimulatedType(f"t{n}", size(4), price=0.1, spot_price=0.03 + n / 1e5) for n in range(200)]
    stock = {f"{kind.name}/a/spot": 0 for kind in types}
    world, group = needing_two_nodes(types, markets=(Market.SPOT, Market.ON_DEMAND), stock=stock)
    world.cycle(world.autoscaler(generous(), ONLY_PODS), period=10)
    assert [instance.market for instance in group.alive] == [Market.ON_DEMAND] * 2


def test_an_offering_is_tried_again_after_its_back_off():
    world, group = needing_two_nodes(stock={"small/a/on-demand": 0})
    minutes(world, 3, ONLY_PODS)
    assert len(world.cloud.requests) == 1
    group.stock.clear()
    minutes(world, 2, ONLY_PODS)
    assert len(group.alive) == 2


def test_another_group_takes_over_at_once_when_launches_are_refused():
    world, _ = needing_two_nodes(launch_error="UnauthorizedOperation", priority=1)
    other = world.add_typed_group("asg", SMALL)
    world.cycle(world.autoscaler(generous(), ONLY_PODS), period=10)
    assert other.desired == 2


def ending_at_once(world, group, seconds):
    """As when EC2 may not use the key of the image's volume."""
    boot = world.cloud.on_launch

    def on_launch(owner, instance):
        boot(owner, instance)
        if owner is group:
            world.after(seconds, lambda: world.cloud.interrupt(instance.id))

    world.cloud.on_launch = on_launch


@pytest.mark.parametrize(
    ("seconds", "settings"),
    [(20, {"terminate_seconds": 300}), (90, {"terminate_seconds": 0}), (20, {"terminate_seconds": 0})],
    ids=["listed as ending", "listed and then gone", "never listed"],
)
def test_another_group_takes_over_when_new_instances_end_before_they_join(seconds, settings):
    world, group = needing_two_nodes(priority=1, unlisted_seconds=0, **settings)
    world.add_typed_group("asg", SMALL, join_seconds=40)
    ending_at_once(world, group, seconds)
    records = minutes(world, 8, ONLY_PODS)
    assert not world.cluster.pending
    assert any("2 instances ended before joining" in reason.message for each in records for reason in each.reasons)


def test_the_only_group_still_launches_after_that():
    world, group = needing_two_nodes(unlisted_seconds=0)
    minutes(world, 1, ONLY_PODS)
    for instance in group.alive:
        world.cloud.interrupt(instance.id)
    minutes(world, 4, ONLY_PODS)
    assert not world.cluster.pending


def test_an_alert_fires_if_the_only_group_goes_on_losing_them():
    world, group = needing_two_nodes(unlisted_seconds=0, terminate_seconds=300)
    ending_at_once(world, group, 20)
    records = minutes(world, 8, ONLY_PODS)
    assert "stuck_pool" not in codes(*records[:4])
    assert "stuck_pool" in codes(records[-1])


def test_a_booting_instance_that_we_terminate_is_no_failed_launch():
    world, group = needing_two_nodes(unlisted_seconds=0, join_seconds=600)
    minutes(world, 2, ONLY_PODS)
    world.cluster.retire("web")
    records = minutes(world, 5, Asks(cpus=0))
    assert not group.alive
    assert "group_backoff" not in codes(*records)


def test_one_lost_instance_is_no_failed_launch_if_another_has_joined():
    world, group = needing_two_nodes(unlisted_seconds=0, join_seconds=90)
    records = [*minutes(world, 1, ONLY_PODS), once(world, ONLY_PODS)]
    world.cloud.interrupt(group.alive[0].id)
    world.sleep(60)
    assert "group_backoff" not in codes(*records, once(world, ONLY_PODS))
