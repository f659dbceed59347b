"""Inspects a simulated world as the operator's commands do."""

from clusterman.operations.inspection import PoolInspector
from clusterman.pool_manager import PoolManager
from tests.support.builders import generous


def manager_of(world):
    return PoolManager(world.cloud, world.cluster, world)


def inputs_of(world, signal=None, **settings):
    return PoolInspector(world.pool, generous(**settings), manager_of(world), world.store, signal=signal).inputs()
