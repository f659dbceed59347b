"""A node of a direct group gets the labels that its pods were promised."""

from clusterman.core.offerings import Market
from clusterman.core.plan import Action
from clusterman.core.pods import Needs
from clusterman.core.selectors import selector_of
from clusterman.simulator.instance_types import SimulatedType
from tests.support.builders import *

MARKET, POOL, ARCH = "karpenter.sh/capacity-type", "clusterman.com/pool", "kubernetes.io/arch"
SMALL = SimulatedType("small", size(4), price=0.1, spot_price=0.03)


def direct(nodes=0, **settings):
    world, labels = World(), {market: {MARKET: market.value} for market in Market}
    markets = (Market.SPOT, Market.ON_DEMAND)
    return world, world.add_direct_group("nodes", [SMALL], nodes, markets=markets, market_labels=labels, **settings)


def test_a_pod_that_selects_a_market_runs_after_one_launch():
    world, group = direct()
    deploy(world, "db", 1, 1, needs=Needs(node_selector=selector_of({MARKET: "on-demand"})))
    minutes(world, 8, Asks(cpus=1))
    assert not world.cluster.pending
    assert (world.cloud.launches, group.alive[0].market) == (1, Market.ON_DEMAND)


def test_labels_from_borrowed_user_data_are_corrected():
    world, _ = direct(1, labels={POOL: "another", MARKET: "on-demand"})
    once(world, Asks(cpus=1))
    (node,) = world.cluster.nodes.values()
    assert (node.labels[POOL], node.labels[MARKET]) == (world.pool.pool, "spot")


def test_what_the_kubelet_says_of_its_machine_is_kept():
    world, _ = direct(1, labels={ARCH: "arm64"})
    assert plan(world, Asks(cpus=1)).labellings[0].labels == {MARKET: "spot"}


def test_a_node_is_labelled_once():
    world, _ = direct(1)
    assert [outcome.action for record in minutes(world, 3, Asks(cpus=1)) for outcome in record.outcomes] == [
        Action.LABEL
    ]


def test_nodes_of_other_groups_are_not_labelled():
    assert plan(pool(1, labels={POOL: "another"})).labellings == ()
