"""The settings that a decision depends on. docs/configuration.md describes each."""

import math
from enum import StrEnum
from typing import Final

from msgspec import Struct, structs

from clusterman.core.disruption import DisruptionPolicy, NodeLimit
from clusterman.core.resources import Resources

HOURLY_COST: Final = "hourly_cost"
DISRUPTIONS: Final = "disruptions"


class DrainMode(StrEnum):
    EVICT = "evict"
    WAIT = "wait"  # stop new work, and let what runs finish
    OFF = "off"  # taint, recheck, terminate


class DrainPolicy(Struct, frozen=True, kw_only=True):
    mode: DrainMode = DrainMode.EVICT
    timeout_seconds: float = 1800
    force_terminate: bool = False
    retry_seconds: float = 15
    backoff_seconds: float = 600
    # The longest waits. Zero leaves the step out.
    deregistration_seconds: float = 60
    volume_detach_seconds: float = 120
    daemonset_seconds: float = 60
    skip_nodes_with_local_storage: bool = False
    skip_nodes_with_system_pods: bool = False
    skip_nodes_with_custom_controller_pods: bool = False

    @property
    def skips_nodes(self) -> bool:
        return (
            self.skip_nodes_with_local_storage
            or self.skip_nodes_with_system_pods
            or self.skip_nodes_with_custom_controller_pods
        )

    def turned_on(self) -> "DrainPolicy":
        return structs.replace(self, mode=DrainMode.EVICT) if self.mode is DrainMode.OFF else self


class RecyclingPolicy(Struct, frozen=True, kw_only=True):
    max_uptime_seconds: float | None = None
    nodes: int = 1  # at once
    share: float = 0.0  # of the pool at once, if that is more
    precedence: str = "highest_uptime"
    patience_seconds: float | None = None  # with a marked node; by default the boot deadline
    allowed_failed_drains: int = 3

    def at_once(self, pool_size: int) -> int:
        return max(self.nodes, round(self.share * pool_size))


class BadCondition(Struct, frozen=True):
    type: str
    status: str
    after_seconds: float


class RepairPolicy(Struct, frozen=True, kw_only=True):
    enabled: bool = False
    after_seconds: float = 1800  # for a node that is not ready
    conditions: tuple[BadCondition, ...] = ()
    max_unhealthy: NodeLimit = NodeLimit(percent=20)
    dead_after_seconds: float = 3600  # applies even if repair is not enabled


class DriftPolicy(Struct, frozen=True, kw_only=True):
    enabled: bool = False


class ConsolidationPolicy(Struct, frozen=True, kw_only=True):
    enabled: bool = False
    after_seconds: float = 300  # how old a node must be, and how long demand must have been steady
    min_saving_per_eviction: float | None = None  # for an hour; None follows what the pool's pods cost
    payback_seconds: float = 3600  # in which a replacement must repay the time that both sets of nodes run
    pod_deletion_cost: bool = True
    make_room: bool = True  # by evicting single pods from nodes that stay

    @property
    def sets_deletion_costs(self) -> bool:
        return self.enabled and self.pod_deletion_cost


class ClusterLimits(Struct, frozen=True, kw_only=True):
    """For all the pools that one process runs in a cluster."""

    max_hourly_cost: float | None = None
    max_cpus: float | None = None
    max_gpus: int | None = None
    max_disruptions: int | None = None  # nodes with tasks that are drained at once

    @property
    def amounts(self) -> dict[str, float]:
        """The limits that are set, by their names without `max_`."""
        return {key.removeprefix("max_"): most for key, most in structs.asdict(self).items() if most is not None}


class Policy(Struct, frozen=True, kw_only=True):
    pool: str = "default"
    setpoint: float = 0.7
    buy_headroom: bool = True
    target_capacity_margin: float = 0.1
    excluded_resources: tuple[str, ...] = ()
    scale_down_delay_seconds: float = 0

    min_capacity: int = 0
    max_capacity: int | None = None
    max_weight_to_add: int | None = None
    max_weight_to_remove: int = 10
    max_tasks_to_kill: float = 0
    min_node_scalein_uptime_seconds: float = -1
    min_node_age_seconds: float = 0
    max_hourly_cost: float | None = None

    prevent_scale_down_after_capacity_loss: bool = False
    instance_loss_threshold: int = 0
    orphan_instance_uptime_threshold_seconds: float = 1800
    killable_nodes_prioritizing_v2: bool = False
    boot_timeout_seconds: float = 900
    launch_backoff_seconds: float = 300

    node_label_key: str = "clusterman.com/pool"
    pool_label_key: str = "clusterman.com/pool"
    claim_unlabelled_pods: bool = True
    exclude_daemonset_pods: bool = False
    pod_priority_cutoff: int | None = None
    pending_pods_max_scheduling_seconds: float = math.inf
    startup_taints: tuple[str, ...] = ()
    rejected_pods_demand_seconds: float = 0
    rejected_pods_demand_limit: int = 20

    spare_pods: tuple[tuple[int, Resources], ...] = ()  # to keep room for, as (count, requests)

    draining: DrainPolicy = DrainPolicy()
    recycling: RecyclingPolicy = RecyclingPolicy()
    consolidation: ConsolidationPolicy = ConsolidationPolicy()
    repair: RepairPolicy = RepairPolicy()
    drift: DriftPolicy = DriftPolicy()
    disruption: DisruptionPolicy = DisruptionPolicy()

    pool_priority: int = 0
    cluster_limits: ClusterLimits = ClusterLimits()

    def __post_init__(self) -> None:
        if not 0 < self.setpoint <= 1:
            raise ValueError(f"setpoint is {self.setpoint}; it must be above 0 and at most 1")
        if not 0 <= self.target_capacity_margin <= 1:
            raise ValueError(f"target_capacity_margin is {self.target_capacity_margin}; it must be from 0 to 1")
        if not 0 <= self.min_capacity <= self.ceiling:
            raise ValueError(f"min_capacity is {self.min_capacity}; it must be from 0 to max_capacity")

    @property
    def ceiling(self) -> float:
        return math.inf if self.max_capacity is None else self.max_capacity

    @property
    def boot_deadline(self) -> float:
        return min(self.boot_timeout_seconds, self.orphan_instance_uptime_threshold_seconds)
