"""Decisions that overlap: each pool decides from a view that another's decision then outdates."""

import threading

import pytest

from clusterman.core.policy import ClusterLimits
from clusterman.core.reasons import ReasonCode
from clusterman.planner.cluster.standings import Standings
from tests.planner.cluster.test_shared_room import unwanted, with_lender
from tests.support.builders import Asks, codes, kept, removed
from tests.support.priced import LARGE, run
from tests.support.shared import POOL, Pools


def announced(pools):
    pools.restart()
    for autoscaler in pools.process.autoscalers.values():
        autoscaler.announce()
    return pools.process.autoscalers


def decided(autoscaler):
    """Runs a periodic cycle until it has decided. Returns the function that carries the decision out."""
    steps = autoscaler.overlapping.periodic()
    decision = steps.send(next(steps).call()).call()

    def finish():
        try:
            steps.send(decision)
        except StopIteration as end:
            return end.value

    return finish


def test_two_pools_that_saw_the_same_room_do_not_both_use_it():
    pools = with_lender()
    for name in "ab":
        unwanted(pools, name)
    autoscalers = announced(pools)
    first, second = (finish() for finish in [decided(autoscalers[name]) for name in "ab"])
    assert len(removed(first)) == 1
    assert list(kept(second).values()) == [ReasonCode.NO_ROOM]


def test_a_pool_does_not_count_on_a_node_that_another_has_just_begun_to_remove():
    pools = Pools()
    pools.add("lender", nodes=1, signal=(signal := Asks(cpus=0.1)))
    unwanted(pools, "old")
    autoscalers = announced(pools)
    autoscalers["lender"].run()
    finish = decided(autoscalers["old"])
    signal.request = {"cpus": 0}
    assert len(removed(autoscalers["lender"].run())) == 1
    assert removed(finish()) == []


def test_two_pools_that_saw_the_same_share_of_a_limit_do_not_both_use_it():
    pools = Pools(cluster_limits=ClusterLimits(max_cpus=12))
    for name in "ab":
        pools.add(name, signal=Asks(cpus=8))
    autoscalers = announced(pools)
    records = [finish() for finish in [decided(autoscalers[name]) for name in "ab"]]
    assert pools.sizes() == {"a": 2, "b": 1}
    assert ReasonCode.CLUSTER_LIMIT in codes(records[1])


def test_a_slow_pool_does_not_buy_for_a_pod_that_was_handed_on_meanwhile():
    pools = Pools()
    pools.add("slow", pool_priority=1)
    pools.add("other")
    run(pools.world, "web", 3, 1)
    autoscalers = announced(pools)
    finish = decided(autoscalers["slow"])
    pools.world.sleep(31)
    autoscalers["other"].run()
    finish()
    assert pools.sizes() == {"other": 1}


def test_a_pool_that_cannot_read_its_groups_hands_its_pods_on():
    pools = Pools()
    pools.add("blind", pool_priority=1)
    pools.add("other")
    pools.run()
    pools.pools["blind"].groups.clear()
    run(pools.world, "web", 3, 1)
    pools.pods_arrive()
    pools.pods_arrive()
    assert pools.sizes() == {"other": 1}


def test_a_pool_whose_signal_hangs_holds_no_lock():
    asked, answer = threading.Event(), threading.Event()

    class Hangs(Asks):
        def evaluate(self, context):
            asked.set()
            answer.wait(30)
            return super().evaluate(context)

    pools = Pools()
    pools.add("hung", signal=Hangs(cpus=0))
    pools.add("other", pool_priority=1)
    run(pools.world, "web", 3, 1)
    autoscalers = announced(pools)
    thread = threading.Thread(target=autoscalers["hung"].run)
    thread.start()
    asked.wait(30)
    autoscalers["other"].run()
    sizes, still_hung = pools.sizes(), thread.is_alive()
    answer.set()
    thread.join()
    assert (sizes, still_hung) == ({"other": 1}, True)


def test_a_pool_that_is_always_overtaken_gives_up_its_removals(monkeypatch):
    monkeypatch.setattr(Standings, "agrees", lambda self, policy, seen, standing, now: not standing.starts_removals)
    pools = Pools()
    pools.add("idle", nodes=1)
    pools.add("busy", LARGE)
    run(pools.world, "web", 7, 1)
    pools.run()
    assert ReasonCode.POOLS_CHANGED in codes(*pools.of("idle"))
    assert pools.sizes() == {"idle": 1, "busy": 1}


class TestAPoolThatHangsAfterARestart:
    """It has read its store, and is waiting for AWS."""

    def restarted(self, pools, monkeypatch):
        def hang():
            raise TimeoutError

        pools.restart()
        autoscaler = pools.process.autoscalers["hung"]
        monkeypatch.setattr(autoscaler.manager, "observe", hang)
        with pytest.raises(TimeoutError):
            autoscaler.run()
        pools.pools["hung"].hung = True
        return pools

    def two(self, nodes=0, **shared):
        pools = Pools(**shared)
        pools.add("hung", nodes=nodes, min_capacity=nodes, pool_priority=1, group={"join_seconds": 200})
        pools.add("other")
        return pools

    def test_a_pod_that_it_bought_for_is_not_bought_for_again(self, monkeypatch):
        pools = self.two()
        run(pools.world, "web", 3, 1)
        pools.run()
        self.restarted(pools, monkeypatch).run(150)
        assert pools.sizes() == {"hung": 1}

    def test_a_node_that_it_asked_for_long_ago_is_not_waited_for(self, monkeypatch):
        pools = self.two()
        pools.world.cloud.by_id["hung"].join_seconds = 10**6
        run(pools.world, "web", 3, 1)
        pools.run()
        pools.world.sleep(7200)
        self.restarted(pools, monkeypatch).run(2)
        pools.run()
        assert pools.sizes() == {"hung": 1, "other": 1}

    def test_another_pod_waits_two_seconds(self, monkeypatch):
        pools = self.two()
        run(pools.world, "web", 3, 1)
        self.restarted(pools, monkeypatch).run(2)
        assert pools.sizes() == {}
        pools.run()
        assert pools.sizes() == {"other": 1}

    def test_a_pod_that_names_another_pool_does_not_wait(self, monkeypatch):
        pools = self.two()
        run(pools.world, "web", 3, 1, labels={POOL: "other"})
        self.restarted(pools, monkeypatch).run()
        assert pools.sizes() == {"other": 1}

    def test_its_nodes_count_for_the_limits_and_growth_does_not_wait(self, monkeypatch):
        pools = self.two(nodes=2, cluster_limits=ClusterLimits(max_cpus=12))
        pools.run()
        run(pools.world, "web", 3, 6, labels={POOL: "other"})
        self.restarted(pools, monkeypatch).run()
        assert pools.sizes() == {"hung": 2, "other": 1}
        pools.run(300)
        assert pools.sizes() == {"hung": 2, "other": 1}
