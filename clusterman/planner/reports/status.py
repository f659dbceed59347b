"""A pool as it stands. These are the fields of `status --json`: Clusterman's first, then ours."""

from collections.abc import Iterable, Mapping

from msgspec import Struct, structs

from clusterman.core.disruption import DisruptionReport
from clusterman.core.memory import Backoff
from clusterman.core.migrations import OPEN, Condition, Migration
from clusterman.core.nodes import Levels, NumaZone
from clusterman.core.offerings import Market
from clusterman.core.plan import PendingPods
from clusterman.core.pods import Rejection
from clusterman.core.record import PoolId
from clusterman.core.replacements import ExpensiveNode, Replacement
from clusterman.core.resources import RESOURCES, Resources
from clusterman.core.snapshot import Pause
from clusterman.core.wording import moment
from clusterman.planner.pool.group_state import GroupState
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.recycling.report import disruption_report, due_now


class Use(Struct, frozen=True):
    allocated: float
    total: float


class InstanceMarket(Struct, frozen=True):
    instance: str
    az: str


class Agent(Struct, frozen=True, kw_only=True):
    agent_state: str
    aws_state: str
    instance_id: str
    ip_address: str | None
    market: InstanceMarket
    task_count: int
    uptime: float
    weight: int
    resources: dict[str, Use]

    node: str | None
    state: State
    stale: bool
    hourly_price: float | None
    capacity_type: Market | None
    protection: str | None
    draining_since: float | None
    drain_backoff_until: float | None
    levels: Mapping[str, Levels]
    numa_zones: tuple[NumaZone, ...]
    image: str
    drift: str | None


class GroupStatus(Struct, frozen=True, kw_only=True):
    id: str
    fulfilled_capacity: int
    target_capacity: int
    status: str
    agents: tuple[Agent, ...]

    desired: int
    min_size: int
    max_size: int
    backoff: Backoff | None
    troubles: tuple[str, ...]
    direct: bool
    unavailable: Mapping[str, str]  # why each offering is avoided for now


class MigrationStatus(Struct, frozen=True, kw_only=True):
    resource_name: str
    cluster: str
    pool: str
    label_selectors: tuple[str, ...]
    condition: Condition
    previous_attempts: int
    created: str

    status: str
    wants: str
    message: str


class Status(Struct, frozen=True, kw_only=True):
    disabled: bool
    target_capacity: int
    fulfilled_capacity: int
    non_orphan_fulfilled_capacity: int
    min_capacity: int
    max_capacity: int
    resource_groups: tuple[GroupStatus, ...]
    migrations: tuple[MigrationStatus, ...] = ()

    timestamp: float
    cluster: str
    pool: str
    scheduler: str
    pause: Pause | None
    offset: float
    setpoint: float
    usage: dict[str, Use]  # of the nodes that take pods
    levels: Mapping[str, Levels]  # of every node
    pending: tuple[PendingPods, ...]
    rejections: tuple[Rejection, ...]
    hourly_cost: float | None
    unpriced_instances: int
    max_hourly_cost: float | None
    estimated_prices: bool
    replacement: Replacement | None
    expensive: tuple[ExpensiveNode, ...]
    doubts: tuple[str, ...]
    disruption: DisruptionReport


def status_of(pool: PoolState, pool_id: PoolId, doubts: Iterable[str] = (), *, migrations: bool = False) -> Status:
    groups = tuple(_group(pool, state) for state in pool.groups.values())
    agents = [agent for group in groups for agent in group.agents]
    snapshot, policy, due = pool.snapshot, pool.policy, due_now(pool)
    disruption = disruption_report(pool, pool.memory.recycling, due, pool.memory.consolidation.replacement)
    return Status(
        disabled=snapshot.pause is not None,
        target_capacity=pool.target,
        fulfilled_capacity=sum(group.fulfilled_capacity for group in groups),
        non_orphan_fulfilled_capacity=sum(agent.weight for agent in agents if agent.node),
        min_capacity=policy.min_capacity,
        max_capacity=pool.most_capacity,
        resource_groups=groups,
        migrations=_migrations(snapshot.cluster.migrations, pool_id) if migrations else (),
        timestamp=pool.now,
        **structs.asdict(pool_id),
        pause=snapshot.pause,
        offset=snapshot.offset,
        setpoint=policy.setpoint,
        usage=_uses(pool.allocated, pool.total),
        levels=_summed(agent.levels for agent in agents),
        pending=tuple(report for report, _ in pool.pending_reports),
        rejections=pool.rejections,
        hourly_cost=pool.running_cost[0],
        unpriced_instances=pool.running_cost[1],
        max_hourly_cost=policy.max_hourly_cost,
        estimated_prices=pool.estimated_prices,
        replacement=pool.memory.consolidation.replacement,
        expensive=tuple(node for node in pool.memory.consolidation.expensive if node.instance_id in pool.joined),
        doubts=(*doubts, *snapshot.cluster.doubts, *dict.fromkeys(g.doubt for g in snapshot.groups if g.doubt)),
        disruption=structs.replace(disruption, nodes=due),
    )


def _migrations(migrations: Iterable[Migration], pool_id: PoolId) -> tuple[MigrationStatus, ...]:
    """Those that are open, and the one that ended last."""
    ordered = sorted(migrations, key=lambda migration: (migration.created, migration.name))
    ended = [migration for migration in ordered if migration.phase not in OPEN][-1:]
    return tuple(
        MigrationStatus(
            resource_name=migration.name,
            cluster=pool_id.cluster,
            pool=pool_id.pool,
            label_selectors=migration.label_selectors,
            condition=Condition(
                f"ConditionTrait.{migration.condition.trait.upper()}",
                f"ConditionOperator.{migration.condition.operator.upper()}",
                migration.condition.target,
            ),
            previous_attempts=migration.attempts,
            created=moment(migration.created),
            status=migration.phase,
            wants=str(migration.condition),
            message=migration.message,
        )
        for migration in ordered
        if migration.phase in OPEN or migration in ended
    )


def _group(pool: PoolState, state: GroupState) -> GroupStatus:
    group = state.cloud
    troubles = (group.cannot_launch, group.cannot_shrink, state.launch_problem, state.failing_to_join)
    return GroupStatus(
        id=group.id,
        fulfilled_capacity=group.fulfilled,
        target_capacity=state.target,
        status=group.state or ("rolling" if state.stale else "active"),
        agents=tuple(_agent(pool, member) for member in sorted(state.members, key=lambda member: member.name)),
        desired=group.desired,
        min_size=group.min_size,
        max_size=group.max_size,
        backoff=state.backed_off,
        troubles=tuple(dict.fromkeys(filter(None, troubles))),
        direct=group.direct,
        unavailable=state.unavailable,
    )


def _agent(pool: PoolState, member: Member) -> Agent:
    instance, node = member.instance, member.node
    tasks = len(node.load.tasks) if node else 0
    backoff = pool.memory.drain_backoffs.get(instance.id, 0)
    return Agent(
        agent_state="AgentState." + ("RUNNING" if tasks else "IDLE" if node else "ORPHANED"),
        aws_state=instance.lifecycle,
        instance_id=instance.id,
        ip_address=instance.address,
        market=InstanceMarket(instance.type, instance.zone),
        task_count=tasks,
        uptime=round(member.age(pool.now), 3),
        weight=instance.weight,
        resources=_uses(node.load.allocated, node.size) if node else _uses(Resources(), Resources()),
        node=node.name if node else None,
        state=member.state,
        stale=member.stale,
        hourly_price=instance.price,
        capacity_type=instance.market,
        protection=instance.protection or (node and (node.protection or pool.protection_by_pods(node))) or None,
        draining_since=node.draining_since if node else None,
        drain_backoff_until=backoff if backoff > pool.now else None,
        levels=node.levels() if node else {},
        numa_zones=node.numa_zones if node else (),
        image=instance.image,
        drift=instance.drift,
    )


def _uses(allocated: Resources, total: Resources) -> dict[str, Use]:
    return {name: Use(round(allocated[name], 6), round(total[name], 6)) for name in RESOURCES}


def _summed(nodes: Iterable[Mapping[str, Levels]]) -> dict[str, Levels]:
    totals: dict[str, Levels] = {}
    for levels in nodes:
        for name, level in levels.items():
            so_far = totals.get(name, Levels(0, 0, 0))
            totals[name] = Levels(*map(sum, zip(structs.astuple(so_far), structs.astuple(level), strict=True)))
    return dict(sorted(totals.items()))
