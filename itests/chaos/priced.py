"""A random pool with prices: direct groups beside Auto Scaling groups, and usually consolidation."""

from msgspec import structs

from clusterman.core.offerings import Market
from clusterman.core.pods import Needs
from clusterman.core.policy import ConsolidationPolicy
from clusterman.core.selectors import selector_of
from clusterman.simulator.cluster import make_pod
from clusterman.simulator.instance_types import SimulatedType
from itests.chaos import scenario
from tests.support.builders import size

MARKET = "karpenter.sh/capacity-type"
_ARCHITECTURE = "kubernetes.io/arch"


def build(world, rng):
    policy = scenario.build(world, rng, _add_group)
    direct = [group for group in world.cloud.by_id.values() if group.describe().direct]
    if direct and rng.random() < 0.5:
        group = rng.choice(direct)
        labels = rng.choice(
            [{MARKET: rng.choice(group.markets)}, {_ARCHITECTURE: rng.choice(group.types).architecture}]
        )
        world.cluster.deploy(make_pod("picky", 1, needs=Needs(node_selector=selector_of(labels))), rng.randint(0, 6))
        world.tick()
    consolidation = ConsolidationPolicy(enabled=rng.random() < 0.75, after_seconds=rng.choice([0, 60, 300]))
    if rng.random() < 0.5:
        # Unlike shapes strand cpu or memory, so single pods are evicted to make room.
        for name, cpus, mem, most in (("cache", 0.25, 6000, 8), ("encoder", 1.5, 500, 10)):
            world.cluster.deploy(make_pod(name, cpus, mem, owner=f"ReplicaSet/{name}"), rng.randint(2, most))
            world.tick()
    return structs.replace(policy, consolidation=consolidation)


def _add_group(world, rng, name):
    settings = {
        "labels": {"group": name},
        "priority": rng.choice([0, 0, 0, 1]),
        "zones": rng.choice([("x",), ("x", "y"), ("x", "y", "z")]),
        "join_seconds": rng.choice([40, 200]),
        "ready_seconds": rng.choice([0, 30]),
        "terminate_seconds": rng.choice([10, 300]),
    }
    if rng.random() < 0.35:
        kind = _type(rng, rng.choice([4, 8, 16]), "amd64")
        world.add_typed_group(name, kind, rng.randint(0, 4), rebalances=rng.random() < 0.9, **settings)
        return
    types = [_type(rng, cpus, rng.choice(["amd64", "amd64", "arm64"])) for cpus in rng.sample([2, 4, 8, 16], 3)]
    world.add_direct_group(
        name,
        types,
        rng.randint(0, 4),
        markets=rng.choice([(Market.ON_DEMAND,), (Market.SPOT,), tuple(Market), tuple(Market)]),
        market_labels={market: {MARKET: market.value} for market in Market},
        unlisted_seconds=rng.choice([0, 10, 50]),
        **settings,
    )


def _type(rng, cpus, architecture):
    price = round(cpus * rng.uniform(0.03, 0.06), 4)
    allocatable = size(cpus, cpus * 4000, pods=rng.choice([12, 110]))
    spot_price = round(price * rng.uniform(0.3, 0.6), 4)
    return SimulatedType(f"{architecture}-{cpus}", allocatable, price, spot_price, architecture=architecture)
