"""Each pending pod is bought for once."""

import pytest
from msgspec import structs

from clusterman.core.pods import Needs, Spread
from clusterman.core.reasons import ReasonCode
from clusterman.core.selectors import Requirement, Taint
from clusterman.core.snapshot import Pause
from clusterman.kubernetes.events import Events
from tests.support.builders import ZONE, add_pending, nodes, run_on
from tests.support.priced import LARGE, MEDIUM, SMALL, run
from tests.support.shared import POOL, Pools


def first_and_second(group=None, **settings):
    pools = Pools()
    pools.add("first", group=group, pool_priority=1, **settings)
    pools.add("second")
    return pools


@pytest.mark.parametrize("direct", [False, True])
def test_one_pod_that_three_pools_could_hold_gets_one_node(direct):
    pools = Pools()
    for name in "abc":
        pools.add(name, direct=direct)
    run(pools.world, "web", 3, 1)
    pools.run(300)
    assert len(pools.world.lives) == 1
    assert not pools.world.cluster.pending


def test_room_on_an_upcoming_node_comes_before_priority():
    pools = first_and_second()
    run(pools.world, "named", 1, 1, labels={POOL: "second"})
    pools.run()
    run(pools.world, "web", 1, 2)
    pools.pods_arrive()
    assert pools.sizes() == {"second": 1}


def test_priority_comes_before_price():
    pools = Pools()
    pools.add("cheap", SMALL)
    pools.add("dear", LARGE, pool_priority=1)
    run(pools.world, "web", 1, 1)
    pools.run()
    assert pools.sizes() == {"dear": 1}


@pytest.mark.parametrize(
    ("cpus", "replicas", "bought"), [(1, 1, "small"), (3, 1, "medium"), (5, 1, "large"), (1.3, 3, "medium")]
)
def test_the_cheapest_node_that_holds_the_pods_is_bought(cpus, replicas, bought):
    pools = Pools()
    for kind in (LARGE, MEDIUM, SMALL):
        pools.add(kind.name, kind)
    run(pools.world, "web", cpus, replicas)
    pools.run()
    assert pools.sizes() == {bought: 1}


def test_a_pod_with_the_pool_label_goes_to_that_pool():
    pools = first_and_second()
    run(pools.world, "web", 1, 1, labels={POOL: "second"})
    pools.run()
    assert pools.sizes() == {"second": 1}


def test_a_pool_that_claims_no_unlabelled_pod_gets_none():
    pools = first_and_second(claim_unlabelled_pods=False)
    run(pools.world, "web", 1, 1)
    pools.run()
    assert pools.sizes() == {"second": 1}


@pytest.mark.parametrize(
    "limit", [{"max_capacity": 2}, {"group": {"max_size": 2}}, {"max_hourly_cost": 0.4}], ids="".join
)
def test_the_next_pool_takes_over_at_a_limit_without_delay(limit):
    pools = first_and_second(**limit)
    run(pools.world, "web", 3, 5)
    pools.run()
    assert pools.sizes() == {"first": 2, "second": 3}
    pools.run(300)
    assert len(pools.world.lives) == 5


def test_a_step_limit_only_slows_a_pool_down():
    pools = first_and_second(max_weight_to_add=2)
    run(pools.world, "web", 3, 5)
    pools.run(300)
    assert pools.sizes() == {"first": 5}


def test_the_next_pool_takes_over_from_a_paused_one():
    pools = first_and_second()
    pools.pools["first"].store.set_pause(Pause(0))
    run(pools.world, "web", 3, 1)
    pools.run()
    assert pools.sizes() == {"second": 1}


@pytest.mark.parametrize("direct", [False, True])
def test_the_next_pool_takes_over_after_a_refused_launch(direct):
    pools = first_and_second({"launch_error": "InsufficientInstanceCapacity"}, direct=direct)
    run(pools.world, "web", 3, 2)
    pools.run(61)
    assert pools.sizes()["second"] == 2
    pools.run(180)
    assert pools.sizes() == {"second": 2}


def test_the_next_pool_takes_over_when_instances_never_join():
    pools = first_and_second({"never_join": True}, boot_timeout_seconds=300)
    run(pools.world, "web", 3, 1)
    pools.run(290)
    assert pools.sizes() == {"first": 1}
    pools.run(200)
    assert not pools.world.cluster.pending


def test_the_next_pool_takes_over_from_a_hung_one():
    pools = first_and_second()
    pools.run()
    pools.pools["first"].hung = True
    run(pools.world, "web", 3, 1)
    pools.pods_arrive()
    pools.run(60)
    assert pools.sizes() == {"second": 1}


def test_a_hung_pool_that_wakes_does_not_buy_for_the_pod_that_it_lost():
    pools = first_and_second()
    pools.run()
    pools.pools["first"].hung = True
    run(pools.world, "web", 3, 1)
    pools.pods_arrive()
    pools.run(60)
    pools.pools["first"].hung = False
    pools.run(120)
    assert len(pools.world.lives) == 1


def test_a_pool_that_never_starts_does_not_delay_a_new_pod():
    pools = first_and_second()
    pools.pools["first"].hung = True
    pools.run()
    run(pools.world, "web", 3, 1)
    pools.pods_arrive()
    assert pools.sizes() == {"second": 1}


def test_only_the_pool_that_gets_a_pod_is_woken():
    pools = first_and_second()
    pools.run()
    run(pools.world, "web", 3, 1)
    pools.pods_arrive()
    assert [record.pool for record in pools.records if record.growth_only] == ["first"]


def test_a_restart_buys_nothing_again_though_the_buying_pool_is_read_last():
    pools = Pools()
    pools.add("large", LARGE)
    pools.add("small", SMALL)
    run(pools.world, "web", 1.5, 1)
    pools.run()
    pools.restart()
    pools.run(120)
    assert len(pools.world.lives) == 1


def test_pods_whose_node_went_to_another_pools_pods_wait_for_that_pools_node():
    pools = Pools()
    pools.add("quick", pool_priority=1, group={"join_seconds": 20})
    pools.add("slow", group={"join_seconds": 200})
    run(pools.world, "older", 3, 1, labels={POOL: "slow"})
    run(pools.world, "newer", 3, 1)
    pools.run(400)
    assert not pools.world.cluster.pending
    assert len(pools.world.lives) == 2


def test_a_spread_over_zones_is_served_by_a_pool_in_each():
    pools = Pools()
    for zone in "abc":
        pools.add(zone, nodes=1, group={"zones": (zone,)})
    run_on(pools.world, nodes(pools.world), 4)
    spread = Spread(ZONE, (Requirement("app", "In", ("web",)),))
    run(pools.world, "web", 3, 6, needs=Needs(spread=(spread,)))
    pools.run(50)
    assert pools.sizes() == {"a": 3, "b": 3, "c": 3}
    assert not pools.world.cluster.pending


def test_a_pod_that_the_scheduler_keeps_off_every_node_gets_few_nodes():
    pools = first_and_second()
    run(pools.world, "web", 1, 1).admits = lambda node: False
    pools.run(1800)
    assert len(pools.world.lives) == 1


class TestAPodThatNoPoolCanRun:
    @pytest.fixture
    def pools(self):
        pools = Pools()
        pools.add("gpu", LARGE, group={"taints": (Taint("gpu"),)})
        pools.add("web")
        add_pending(pools.world, 6)
        pools.run(200)
        return pools

    def test_it_is_reported_by_the_closest_pool_only(self, pools):
        assert [name for name in pools.pools if pools.latest(name).pending] == ["web"]

    def test_the_report_has_each_pools_reason(self, pools):
        (report,) = pools.latest("web").pending
        assert [structs.astuple(each) for each in report.pools] == [
            ("web", "it needs 6 cpu, with only 4 cpu free (web)"),
            ("gpu", "it does not tolerate the taint gpu:NoSchedule"),
        ]

    def test_it_gets_an_event_with_those_reasons(self, pools):
        (event,) = Events(None, lambda key: "uid").due(pools.latest("web"), 0)
        assert "no pool can run it. In web: it needs 6 cpu" in event.message
        assert "In gpu: it does not tolerate" in event.message

    def test_a_pod_that_no_pool_claims_is_reported_too(self, pools):
        (pod,) = add_pending(pools.world, labels={POOL: "wbe"})
        pools.run(200)
        reports = [report for name in pools.pools for report in pools.latest(name).pending if pod.key in report.pods]
        assert [report.reason.message for report in reports] == [
            "no pool can run it. In gpu, web: its label clusterman.com/pool names pool wbe"
        ]

    def test_a_new_pool_takes_it(self, pools):
        pools.add("large", LARGE)
        pools.restart()
        pools.run()
        assert pools.sizes() == {"large": 1}


def test_a_pod_that_every_limit_blocks_goes_to_the_pool_that_can_grow_again():
    pools = Pools()
    pools.add("a", group={"max_size": 0})
    group = pools.add("b", group={"max_size": 0})
    run(pools.world, "web", 3, 1)
    pools.run(100)
    assert pools.latest("a").pending[0].reason.code == ReasonCode.POD_BLOCKED
    group.max_size = 1
    pools.run(60)
    assert pools.sizes() == {"b": 1}


def test_a_pool_at_its_cost_limit_takes_a_pod_again_when_the_scheduler_has_freed_one_of_its_new_nodes():
    pools = Pools()
    pools.add("first", group={"join_seconds": 240}, pool_priority=1, max_hourly_cost=0.4)
    pools.add("second")
    run(pools.world, "web", 3, 3)
    pools.run(400)
    assert pools.sizes() == {"first": 2, "second": 1}
    assert len(pools.world.lives) == 3
