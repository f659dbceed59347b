"""Pods come and go while a replacement's nodes boot."""

import pytest

from clusterman.core.replacements import Stage
from tests.support.priced import KINDS, LARGE, PODS_ONLY, SMALL, consolidating, estate, finished, play_until, run, types

pytestmark = pytest.mark.parametrize("kind", KINDS)


def resized_while_launching(kind, protected=False, **settings):
    """Four pods that fill two small nodes become three that need a node each, with less demand in total."""
    world = estate(kind, [LARGE], [SMALL])
    web = run(world, "web", 1, 4)
    autoscaler = world.autoscaler(consolidating(**settings), PODS_ONLY)
    assert len(play_until(world, autoscaler, Stage.LAUNCHING).replacement.new) == 2
    web.replicas = 0
    world.sleep(5)
    run(world, "api", 1.3, 3)
    if protected:
        world.cluster.change("node-001", protection="it is annotated as not to be disrupted")
    return world, finished([world.cycle(autoscaler) for _ in range(6)])[0]


def test_one_more_node_is_launched_if_the_pods_no_longer_fit(kind):
    world, replacement = resized_while_launching(kind)
    assert replacement.stage is Stage.DONE
    assert replacement.saving == pytest.approx(0.10)
    assert types(world) == ["small"] * 3


def test_it_is_abandoned_if_one_more_node_would_not_pay(kind):
    world, replacement = resized_while_launching(kind, min_saving_per_eviction=0.035)
    assert replacement.stage is Stage.ABANDONED
    assert world.cluster.evictions == 0


def test_no_node_is_added_if_an_old_one_must_stay(kind):
    world, replacement = resized_while_launching(kind, protected=True)
    assert replacement.stage is Stage.ABANDONED
    assert world.cloud.launches == 2
