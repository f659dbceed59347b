"""Limits for all pools together."""

import pytest

from clusterman.core.pods import Needs
from clusterman.core.policy import ClusterLimits
from clusterman.core.reasons import ReasonCode
from clusterman.simulator.instance_types import SimulatedType
from tests.planner.cluster.test_shared_room import CONSOLIDATING, put, unwanted
from tests.support.builders import GPU, Asks, add_pending, codes, kept, message, plan, pool, size, tainted, targets
from tests.support.priced import LARGE, SMALL, run
from tests.support.shared import POOL, Pools

WITH_GPU = SimulatedType("gpu", size(4, **{GPU: 1}), 1.0)


def limited(**limits):
    return Pools(cluster_limits=ClusterLimits(**limits))


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("limit", [{"max_cpus": 13}, {"max_hourly_cost": 0.6}], ids="".join)
def test_the_pools_together_stay_within_a_limit(limit, direct):
    pools = limited(**limit)
    for name in "ab":
        pools.add(name, direct=direct)
        run(pools.world, name, 3, 2, labels={POOL: name})
    pools.run(300)
    assert len(pools.world.lives) == 3


def test_the_alert_names_the_limit_and_who_uses_it():
    pools = limited(max_cpus=13)
    pools.add("a", nodes=2, min_capacity=2, group={"max_size": 2})
    pools.add("b")
    run(pools.world, "web", 3, 4)
    pools.run(200)
    assert message(pools.latest("b"), ReasonCode.CLUSTER_LIMIT) == (
        "more is needed, but cluster_limits.max_cpus is 13, of which this pool has 4 and other pools have or wait for 8"
    )


@pytest.mark.parametrize("direct", [False, True])
def test_the_gpu_limit_does_not_stop_other_nodes(direct):
    pools = limited(max_gpus=1)
    pools.add("gpu", WITH_GPU, nodes=2, direct=direct, min_capacity=2, claim_unlabelled_pods=False)
    pools.add("web", direct=direct)
    run(pools.world, "train", 4, 3, needs=Needs(((GPU, 1),)), labels={POOL: "gpu"})
    run(pools.world, "web", 3, 1)
    pools.run(200)
    assert pools.sizes() == {"gpu": 2, "web": 1}


def test_the_higher_priority_gets_the_last_node_though_it_decides_later():
    pools = limited(max_cpus=4)
    for priority, name in enumerate(("low", "high")):
        pools.add(name, pool_priority=priority)
    pools.run()
    for name in pools.pools:
        run(pools.world, name, 3, 1, labels={POOL: name})
    pools.pods_arrive()
    assert pools.sizes() == {"high": 1}


def test_a_node_that_never_fits_in_the_limit_blocks_no_other_pool():
    pools = limited(max_cpus=4)
    pools.add("high", LARGE, pool_priority=1)
    pools.add("low")
    run(pools.world, "huge", 7, 1)
    run(pools.world, "web", 3, 1)
    pools.run(61)
    assert pools.sizes() == {"low": 1}


def test_a_hung_pools_nodes_still_count():
    pools = limited(max_cpus=8)
    pools.add("a", nodes=2, min_capacity=2)
    pools.add("b")
    pools.run()
    pools.pools["a"].hung = True
    run(pools.world, "web", 3, 3)
    pools.run(900)
    assert pools.sizes() == {"a": 2}


def test_no_pool_grows_past_the_limit_while_another_has_not_been_read():
    pools = limited(max_cpus=8)
    pools.add("b", signal=Asks(cpus=8))
    pools.add("a", nodes=2, min_capacity=2)
    run(pools.world, "web", 3, 2)
    pools.run(100)
    assert pools.sizes() == {"a": 2}


def test_growth_that_waited_for_the_others_to_start_follows_at_once():
    pools = limited(max_cpus=8)
    pools.add("b", signal=Asks(cpus=8))
    pools.add("a")
    pools.run()
    assert pools.sizes() == {"b": 2}
    assert ReasonCode.CLUSTER_LIMIT not in codes(*pools.records)


def test_min_capacity_holds_above_a_limit():
    pools = limited(max_cpus=4)
    pools.add("a", min_capacity=2)
    pools.run()
    assert pools.sizes() == {"a": 2}


def test_a_pool_that_runs_alone_ignores_the_limits():
    world = pool(0)
    add_pending(world, 3, 2)
    assert targets(plan(world, cluster_limits=ClusterLimits(max_cpus=0)))[0] >= 2


def test_consolidation_launches_nothing_above_a_limit():
    pools = Pools(cluster_limits=ClusterLimits(max_cpus=9), consolidation=CONSOLIDATING)
    pools.add("a", LARGE, nodes=1)
    pools.world.add_typed_group("small", SMALL, labels={POOL: "a"})
    pools.pools["a"].groups.add("small")
    put(pools, "a", 1)
    pools.run(600)
    assert len(pools.world.lives) == 1


class TestDisruptions:
    @pytest.fixture
    def pools(self):
        pools = limited(max_disruptions=1)
        pools.add("lender", LARGE, nodes=2, min_capacity=2)
        for name in "ab":
            unwanted(pools, name)
        return pools

    def test_one_node_is_drained_at_a_time(self, pools):
        pools.run(61)
        assert len(tainted(pools.world)) == 1
        assert [code for name in "ab" for code in kept(pools.latest(name)).values()] == [ReasonCode.CLUSTER_DISRUPTIONS]

    def test_the_other_follows(self, pools):
        pools.run(500)
        assert pools.sizes() == {"lender": 2}
        assert ReasonCode.DRAINS_WITHDRAWN not in codes(*pools.records)

    def test_empty_nodes_do_not_count(self, pools):
        pools.add("idle", nodes=3)
        pools.run(30)
        assert "idle" not in pools.sizes()


def test_the_next_free_drain_is_kept_for_the_higher_priority_though_it_decides_later():
    pools = limited(max_disruptions=1)
    pools.add("lender", LARGE, nodes=3, min_capacity=3)
    for name, priority in (("low", 0), ("high", 1), ("first", 2)):
        unwanted(pools, name, pool_priority=priority)
    pools.run(800)
    assert list(dict.fromkeys(record.pool for record in pools.records if record.removals)) == ["first", "high", "low"]
