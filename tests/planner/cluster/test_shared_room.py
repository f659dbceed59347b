"""Room in another pool counts for a removal, and only once."""

import pytest

from clusterman.core.policy import ConsolidationPolicy
from clusterman.core.reasons import ReasonCode
from clusterman.core.selectors import Requirement, Taint
from clusterman.core.snapshot import Pause
from clusterman.simulator.cluster import Budget
from tests.support.builders import Asks, kept, nodes, removed, tainted
from tests.support.priced import LARGE, run
from tests.support.shared import POOL, Pools

CONSOLIDATING = ConsolidationPolicy(enabled=True, after_seconds=60)


def put(pools, group, cpus, name=None, **fields):
    """A workload with one pod on each of the group's nodes."""
    world, hosts = pools.world, nodes(pools.world, group)
    workload = run(world, name or f"on-{group}", cpus, 0, **fields)
    for host in hosts:
        workload.admits = lambda node, host=host: node.name == host
        workload.replicas += 1
        world.tick()
        world.sleep(2)
    workload.admits, workload.grace_seconds = lambda node: True, 100
    assert not world.cluster.pending
    assert all(world.cluster.nodes[host].load.tasks for host in hosts)
    return workload


def unwanted(pools, name, cpus=3, pool_priority=0, **fields):
    """A pool whose signal asks for nothing, though its one node has a pod."""
    pools.add(name, nodes=1, signal=Asks(cpus=0), pool_priority=pool_priority)
    return put(pools, name, cpus, **fields)


def with_lender(group=None, **settings):
    pools = Pools()
    pools.add("lender", nodes=1, group=group, **{"min_capacity": 1, **settings})
    return pools


def test_a_surplus_node_goes_if_its_pod_fits_in_another_pool():
    pools = with_lender()
    unwanted(pools, "old")
    pools.run(400)
    assert pools.sizes() == {"lender": 1}
    assert not pools.world.cluster.pending
    assert len(pools.world.lives) == 2


def test_room_for_one_pod_is_promised_to_one():
    pools = with_lender()
    unwanted(pools, "a")
    unwanted(pools, "b")
    pools.run()
    assert tainted(pools.world) == nodes(pools.world, "a")
    assert list(kept(pools.latest("b")).values()) == [ReasonCode.NO_ROOM]


def test_a_node_with_promised_room_stays_though_it_is_empty():
    pools = Pools()
    pools.add("lender", nodes=1, signal=(signal := Asks(cpus=0.1)))
    unwanted(pools, "old")
    pools.run()
    signal.request = {"cpus": 0}
    pools.process.cycle_due["lender"] = 0
    pools.run()
    assert removed(pools.latest("lender")) == []


def test_a_node_with_promised_room_stays_though_it_becomes_stale():
    pools = with_lender()
    unwanted(pools, "old")
    pools.run()
    pools.world.cloud.mark_stale(list(pools.world.cloud.by_id["lender"].instances), stale=True)
    pools.process.cycle_due["lender"] = 0
    pools.run()
    assert list(kept(pools.latest("lender")).values()) == [ReasonCode.ROOM_PROMISED]


@pytest.mark.parametrize(
    "lender",
    [{"setpoint": 0.5}, {"claim_unlabelled_pods": False}, {"group": {"taints": (Taint("gpu"),)}}, {"min_capacity": 0}],
    ids=["it would grow", "it claims no such pod", "it is tainted", "its node is surplus"],
)
def test_a_pool_lends_no_room_if(lender):
    pools = with_lender(**lender)
    unwanted(pools, "old")
    pools.run(200)
    assert pools.world.cluster.evictions == 0


def test_a_paused_pool_lends_no_room():
    pools = with_lender()
    pools.pools["lender"].store.set_pause(Pause(0))
    unwanted(pools, "old")
    pools.run(200)
    assert pools.world.cluster.evictions == 0


def test_a_pod_that_names_its_pool_counts_on_no_other():
    pools = with_lender()
    unwanted(pools, "old", labels={POOL: "old"})
    pools.run(200)
    assert pools.world.cluster.evictions == 0


def test_pools_share_one_tally_of_a_disruption_budget():
    pools = Pools()
    pools.add("lender", LARGE, nodes=1, min_capacity=1)
    for name in "ab":
        unwanted(pools, name, labels={"app": "web"})
    pools.world.cluster.budgets.append(Budget("web", (Requirement("app", "In", ("web",)),), 1))
    pools.run()
    assert removed(pools.latest("a")) == nodes(pools.world, "a")
    assert list(kept(pools.latest("b")).values()) == [ReasonCode.DISRUPTION_BUDGET]


class TestConsolidation:
    def two_quiet_pools(self, **b):
        pools = Pools(consolidation=CONSOLIDATING, setpoint=0.8)
        pools.add("a", nodes=1)
        pools.add("b", **{"nodes": 1, **b})
        put(pools, "a", 1)
        put(pools, "b", 1)
        return pools

    def test_two_quiet_pools_end_with_one_node_and_launch_none(self):
        pools = self.two_quiet_pools()
        pools.run(900)
        assert sum(pools.sizes().values()) == 1
        assert len(pools.world.lives) == 2
        assert pools.world.cluster.evictions == 1

    def test_the_pool_of_lower_priority_gives_up_its_node(self):
        pools = self.two_quiet_pools(pool_priority=-1)
        pools.run(900)
        assert pools.sizes() == {"a": 1}

    def test_the_dearer_pool_gives_up_its_node(self):
        pools = self.two_quiet_pools(kind=LARGE)
        pools.run(900)
        assert pools.sizes() == {"a": 1}

    def test_a_lower_pool_that_must_stay_takes_the_pods_in_the_end(self):
        pools = self.two_quiet_pools(pool_priority=-1, min_capacity=1)
        pools.run(1200)
        assert pools.sizes() == {"b": 1}

    def test_nothing_moves_if_the_other_pool_would_grow(self):
        pools = self.two_quiet_pools(setpoint=0.3, min_capacity=1)
        pools.run(1200)
        assert pools.world.cluster.evictions == 0

    def test_nothing_moves_with_consolidation_off(self):
        pools = Pools()
        for name in "ab":
            pools.add(name, nodes=1)
            put(pools, name, 1)
        pools.run(900)
        assert pools.world.cluster.evictions == 0
