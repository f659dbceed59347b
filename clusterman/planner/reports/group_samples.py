"""The samples that say which groups a pool has and what they run, so that a simulation can use the same groups."""

from collections.abc import Iterator
from statistics import fmean
from typing import Final

from clusterman.core.group_metrics import NODES, SHAPES, Kind, Nodes, Shape, as_value
from clusterman.core.metrics import MetricType, Sample, pool_key
from clusterman.core.record import PoolId
from clusterman.core.resources import PODS, RESOURCES, Resources
from clusterman.planner.pool.group_state import GroupState, net_size
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState

_ABLE_TO_RUN_PODS: Final = (State.SERVING, State.CORDONED, State.DRAINING, State.INTERRUPTED)


def group_samples_of(pool: PoolState, pool_id: PoolId) -> Iterator[Sample]:
    running: dict[Kind, list[Member]] = {}
    for member in pool.members():
        running.setdefault(Kind(member.group, member.instance.type), []).append(member)
    others = (Kind(group.id, template.instance_type) for group in pool.groups.values() for template in group.templates)
    shapes = {kind: _shape(pool, pool.groups[kind.group], kind.type) for kind in dict.fromkeys([*running, *others])}
    nodes = {kind: _nodes(members) for kind, members in running.items()}
    for name, value in ((SHAPES, as_value(shapes)), (NODES, as_value(nodes))):
        yield Sample(MetricType.METADATA, pool_key(name, pool_id), int(pool.now), value)


def _shape(pool: PoolState, group: GroupState, instance_type: str) -> Shape:
    cloud, template = group.cloud, group.template_of(instance_type)
    size, limits = net_size(Resources.of(template.allocatable), template.overhead, pool.policy), cloud.limits
    prices = [each.price for each in cloud.offerings if each.type == instance_type and each.price is not None]
    listed = next((kind.price for kind in cloud.types if kind.name == instance_type), None)
    most = Resources.of(limits)
    cpus, mem, disk, gpus = (max(round(size[name], 3), 0) for name in RESOURCES)
    return Shape(
        cpus=cpus,
        mem=mem,
        disk=disk,
        gpus=gpus,
        pods=template.allocatable.get(PODS, Shape().pods),
        weight=template.weight,
        price=min(prices, default=listed),
        estimated_price=int(cloud.estimated_prices),
        direct=int(cloud.direct),
        priority=cloud.priority,
        min_size=0 if cloud.stale else cloud.min_size,
        max_size=0 if cloud.stale else cloud.max_size,
        max_cpus=most.cpus,
        max_mem=most.mem,
        max_gpus=most.gpus,
    )


def _nodes(members: list[Member]) -> Nodes:
    prices = [member.instance.price for member in members if member.instance.price is not None]
    ready = sum(member.state in _ABLE_TO_RUN_PODS for member in members)
    return Nodes(len(members), ready, round(fmean(prices), 6) if prices else None)
