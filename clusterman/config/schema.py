"""Every key of the service and pool files. A description finishes the sentence "it must be ..."."""

import math
from typing import Annotated, Any, Final, Literal

from msgspec import Meta, Struct, field

UNUSED: Final = Meta(description="accepted for compatibility with Clusterman, and ignored")
Unused = Annotated[Any, UNUSED]

Text = Annotated[str, Meta(min_length=1, max_length=4096, description="text; put quotes around a number")]
Flag = Annotated[bool, Meta(description="true or false")]
Integer = Annotated[int, Meta(ge=-(2**31), le=2**31, description="a whole number")]
Count = Annotated[int, Meta(ge=0, le=2**31, description="a whole number, 0 or more")]
Seconds = Annotated[float, Meta(ge=0, le=1e9, description="a number of seconds, 0 or more")]
Timeout = Annotated[float, Meta(gt=0, description="a number of seconds above 0, or inf")]
Days = Annotated[float, Meta(gt=0, description="a number of days above 0, or inf")]
Url = Annotated[str, Meta(pattern=r"^https?://\S+$", description="an http or https URL")]
SensuConfig = Annotated[list[dict[str, Any]], Meta(max_length=1, description="a list of one mapping")]
Amount = Annotated[float, Meta(ge=0, le=1e12, description="a number, 0 or more")]
Share = Annotated[float, Meta(ge=0, le=1, description="a fraction from 0 to 1")]
Interval = Annotated[float, Meta(gt=0, le=1e6, description="a number of seconds above 0")]
Duration = Annotated[float | str, Meta(description="a duration, such as 30m or 14d")]
Texts = Annotated[list[Text], Meta(description="a list of names, such as [a, b]")]
Tags = Annotated[dict[str, str], Meta(description="a mapping of tag keys to text; put quotes around true or 1")]


class Section(Struct):
    pass


class Autoscaling(Section):
    setpoint: Annotated[float, Meta(gt=0, le=1, description="a fraction above 0 and at most 1")] = 0.7
    buy_headroom: Flag = True
    target_capacity_margin: Annotated[float, Meta(ge=0, le=1, description="a fraction from 0 to 1")] = 0.1
    excluded_resources: Annotated[
        list[Literal["cpus", "mem", "disk", "gpus"]], Meta(description="a list of any of cpus, mem, disk and gpus")
    ] = []
    scale_down_delay_seconds: Seconds = 0
    prevent_scale_down_after_capacity_loss: Flag = False
    instance_loss_threshold: Count = 0
    orphan_instance_uptime_threshold_seconds: Seconds = 1800
    killable_nodes_prioritizing_v2: Flag = False
    boot_timeout_seconds: Timeout = 900
    launch_backoff_seconds: Seconds = 300
    pod_priority_cutoff: Integer | None = None
    rejected_pods_demand_seconds: Seconds = 0
    rejected_pods_demand_limit: Annotated[int, Meta(ge=0, le=200, description="a whole number from 0 to 200")] = 20
    default_signal_role: Text | None = None
    setpoint_margin: Unused = None
    default_signal_pool: Unused = None


class ScalingLimits(Section):
    min_capacity: Count = 0
    max_capacity: Count | None = None
    max_weight_to_add: Count | None = None
    max_weight_to_remove: Count = 10
    max_tasks_to_kill: Annotated[float, Meta(ge=0, description="a number of tasks, 0 or more, or inf")] = 0
    min_node_scalein_uptime_seconds: Annotated[float, Meta(ge=-1, description="a number of seconds, or -1")] = -1
    min_node_age_seconds: Seconds = 0
    max_hourly_cost: Amount | None = None


class Draining(Section):
    mode: Annotated[Literal["evict", "wait"], Meta(description="evict or wait")] = "evict"
    force_terminate: Flag = False
    draining_time_threshold_seconds: Timeout = 1800
    redraining_delay_seconds: Seconds | None = None
    backoff_seconds: Seconds = 600
    process_spot_warnings: Flag = True
    interruption_queue_url: Url | None = None
    lifecycle_hooks: Texts = []
    skip_nodes_with_local_storage: Flag = False
    skip_nodes_with_system_pods: Flag = False
    skip_nodes_with_custom_controller_pods: Flag = False
    deregistration_seconds: Seconds = 60
    volume_detach_seconds: Seconds = 120
    daemonset_seconds: Seconds = 60


class Consolidation(Section):
    enabled: Flag = False
    after_seconds: Seconds = 300
    min_saving_per_eviction: Amount | None = None
    payback_seconds: Interval = 3600
    pod_deletion_cost: Flag = True
    make_room: Flag = True


Nodes = Annotated[int | str, Meta(description="a number of nodes, or a share such as 10%")]


class BadCondition(Section):
    type: Annotated[str, Meta(pattern=r"^[\w./-]{1,316}$", description="a node condition's type, such as KernelReady")]
    status: Annotated[bool | str, Meta(description="True, False or Unknown")]
    after_seconds: Seconds | None = None


class Repair(Section):
    enabled: Flag = False
    after_seconds: Seconds = 1800
    conditions: list[BadCondition] = []
    max_unhealthy: Nodes = "20%"
    dead_after_seconds: Annotated[float, Meta(ge=600, description="a number of seconds, 600 or more, or inf")] = 3600


class Drift(Section):
    enabled: Flag = False


class DisruptionWindow(Section):
    causes: Annotated[
        list[Literal["repair", "drift", "recycling", "consolidation", "scale_down"]],
        Meta(min_length=1, description="a list of any of repair, drift, recycling, consolidation and scale_down"),
    ] = field(default_factory=lambda: ["drift", "recycling", "consolidation", "scale_down"])
    days: Annotated[str | list[str], Meta(description="days of the week, such as Mon-Fri or [Sat, Sun]")] = "Mon-Sun"
    hours: Annotated[str, Meta(description="a range such as 22:00-06:00")] = "00:00-24:00"


class Disruption(Section):
    max_nodes: Nodes | None = None
    windows: list[DisruptionWindow] = []
    time_zone: Text = "UTC"


class RequiredMetric(Section):
    name: Text
    type: Annotated[
        Literal["system_metrics", "app_metrics", "metadata"],
        Meta(description="system_metrics, app_metrics or metadata"),
    ]
    minute_range: Annotated[float, Meta(gt=0, le=1e6, description="a number of minutes above 0")]
    regex: Flag = False


class Signal(Section):
    name: Text | None = None
    internal: Flag | None = None
    type: Text | None = None
    app: Text | None = None
    namespace: Text | None = None
    socket: Text | None = None
    timeout_seconds: Annotated[float, Meta(gt=0, le=3600, description="a number of seconds up to 3600")] = 20
    max_memory_mb: Annotated[float, Meta(ge=1, le=1e7, description="a number of MB from 1 to 10,000,000")] = 512
    required_metrics: list[RequiredMetric] = []
    parameters: Annotated[
        list[dict[str, Any]] | dict[str, Any], Meta(description="a list of `- name: value` entries")
    ] = []
    branch_or_tag: Unused = None
    repository: Unused = None


class Signals(Signal):
    period_minutes: Annotated[float, Meta(gt=0, le=1e5, description="a number of minutes above 0")] = 1
    signals: list[Signal] = []
    combine: Annotated[Literal["sum", "max"], Meta(description="sum or max")] = "sum"


class PendingPodsParameters(Section):
    pending_pods_multiplier: Annotated[float, Meta(ge=0, le=1000, description="a number from 0 to 1000")] = 2
    v2: Flag = False
    pending_pods_max_scheduling_seconds: Timeout = math.inf
    per_pod_resource_requests: Unused = None


class Groups(Section):
    tag: Text | None = None
    tags: Tags = {}
    priority: Integer = 0
    aws_api_cache_bucket: Unused = None


class AutoScalingGroups(Groups):
    name: Text | None = None
    names: Texts = []


class ManagedNodeGroups(Section):
    cluster: Text
    name: Text | None = None
    names: Texts | None = None
    priority: Integer = 0


class Fleets(Groups):
    id: Text | None = None
    ids: Texts = []


class S3Folder(Section):
    bucket: Text
    prefix: Annotated[str, Meta(max_length=1024, description="text; put quotes around a number")] = ""


class SpotFleets(Fleets):
    s3: S3Folder | None = None


class DirectLimits(Section):
    cpus: Count | None = None
    memory: Annotated[str, Meta(max_length=32, description="a size with a unit, such as 4000Gi")] | None = None
    gpus: Count | None = None


_TypePatterns = Annotated[
    list[Text], Meta(max_length=2000, description="a list of up to 2,000 types or patterns, such as [c6a.*, m6a.large]")
]


class DirectGroup(Section):
    name: Annotated[
        str, Meta(pattern=r"^[A-Za-z0-9][-\w.]{0,62}$", description="text of up to 63 letters, digits, -, _ and .")
    ] = "default"
    launch_template: Text | None = None
    launch_template_version: Annotated[int | str, Meta(description="a number, $Latest or $Default")] | None = None
    like_group: Text | None = None
    subnets: Annotated[list[Text], Meta(max_length=50, description="a list of up to 50 subnet ids")] = []
    instance_types: _TypePatterns = field(default_factory=lambda: ["*"])
    exclude_instance_types: _TypePatterns = []
    markets: Annotated[
        list[Literal["spot", "on-demand"]], Meta(min_length=1, description="[on-demand], [spot] or [spot, on-demand]")
    ] = field(default_factory=lambda: ["on-demand"])
    priority: Integer = 0
    tags: Tags = {}
    limits: DirectLimits = field(default_factory=DirectLimits)


class ResourceGroup(Section):
    asg: AutoScalingGroups | None = None
    sfr: SpotFleets | None = None
    fleet: Fleets | None = None
    ec2: DirectGroup | None = None
    eks: ManagedNodeGroups | None = None


class MigrationTrigger(Section):
    max_uptime: Duration | None = None
    event: Flag = False


class MigrationStrategy(Section):
    rate: Nodes = 1
    precedence: Annotated[
        Literal["highest_uptime", "lowest_task_count", "az_name_alphabetical"],
        Meta(description="highest_uptime, lowest_task_count or az_name_alphabetical"),
    ] = "highest_uptime"
    bootstrap_timeout: Duration | None = None
    allowed_failed_drains: Count = 3
    prescaling: Unused = None
    bootstrap_wait: Unused = None


class NodeMigration(Section):
    trigger: MigrationTrigger = field(default_factory=MigrationTrigger)
    strategy: MigrationStrategy = field(default_factory=MigrationStrategy)
    disable_autoscaling: Unused = None
    ignore_pod_health: Unused = None
    expected_duration: Unused = None
    health_check_interval: Unused = None
    orphan_capacity_tollerance: Unused = None
    max_uptime_worker_skips: Unused = None


class Storage(Section):
    backend: (
        Annotated[Literal["sqlite", "kubernetes", "dynamodb"], Meta(description="sqlite, kubernetes or dynamodb")]
        | None
    ) = None
    path: Text | None = None
    records_days: Days = 14
    metrics_days: Days = 90


class Alerts(Section):
    webhook_url: Url | None = None
    webhook_url_file: Text | None = None


class SimulatedGroup(Section):
    name: Text = "nodes"
    cpus: Amount = 0
    mem: Amount = 0
    disk: Amount = 0
    gpus: Count = 0
    pods: Count = 110
    weight: Annotated[int, Meta(ge=1, le=999, description="a whole number from 1 to 999")] = 1
    priority: Integer = 0
    max_size: Count = 100_000
    price: Amount | None = None
    spot_prices: Text | None = None
    instance_type: Text | None = None
    zone: Text | None = None
    billing: Annotated[Literal["second", "hour"], Meta(description="second or hour")] = "second"
    join_seconds: Seconds = 300
    join_stdev_seconds: Seconds = 0
    interruptions_per_day: Annotated[float, Meta(ge=0, le=100, description="a number from 0 to 100")] = 0
    launch_failure_share: Share = 0
    direct_group: Text | None = None


class Simulation(Section):
    groups: list[SimulatedGroup] = []


class Layered(Section):
    """The keys that the service file can set for all pools, and that a pool file can override."""

    autoscaling: Autoscaling = field(default_factory=Autoscaling)
    scaling_limits: ScalingLimits = field(default_factory=ScalingLimits)
    autoscale_signal: Signals = field(default_factory=Signals)
    draining_enabled: Flag = True
    draining: Draining = field(default_factory=Draining)
    consolidation: Consolidation = field(default_factory=Consolidation)
    repair: Repair = field(default_factory=Repair)
    drift: Drift = field(default_factory=Drift)
    disruption: Disruption = field(default_factory=Disruption)
    storage: Storage = field(default_factory=Storage)
    node_label_key: Text = "clusterman.com/pool"
    pool_label_key: Text = "clusterman.com/pool"
    safe_to_evict_key: Text = "clusterman.com/safe_to_evict"
    claim_unlabelled_pods: Flag = True
    pool_priority: Integer = 0
    exclude_daemonset_pods: Flag = False
    startup_taints: Texts = []
    alerts: Alerts = field(default_factory=Alerts)
    alert_on_max_capacity: Flag = True
    on_demand_prices: Annotated[
        dict[str, Amount], Meta(description="a mapping of instance types to hourly prices, such as {m5.large: 0.096}")
    ] = {}
    non_batch_framework_prefixes: Texts = field(default_factory=lambda: ["marathon"])
    node_migration: NodeMigration = field(default_factory=NodeMigration)
    sensu_config: SensuConfig = []


class PoolFile(Layered):
    resource_groups: list[ResourceGroup] = []
    simulation: Simulation = field(default_factory=Simulation)


class Aws(Section):
    region: Text | None = None
    endpoint_url: Url | None = None
    access_key_file: Text | None = None
    state_table: Text | None = None
    signals_bucket: Unused = None
    add_entrypoint_info: Unused = None


class ClusterLimits(Section):
    max_hourly_cost: Amount | None = None
    max_cpus: Amount | None = None
    max_gpus: Count | None = None
    max_disruptions: Count | None = None


class Cluster(Section):
    aws_region: Text | None = None
    kubeconfig_path: Text | None = None
    kube_context: Text | None = None
    namespace: Annotated[str, Meta(pattern=r"^[a-z0-9][-a-z0-9]{0,62}$", description="a namespace's name")] = "default"
    sensu_config: SensuConfig = []
    pod_safe_to_evict_annotation: Text = "cluster-autoscaler.kubernetes.io/safe-to-evict"
    aws_account_number: Annotated[int | str, Meta(description="an account's twelve digits")] | None = None
    mesos_master_fqdn: Text | None = None
    drain_queue_url: Url | None = None
    termination_queue_url: Url | None = None
    warning_queue_url: Url | None = None
    cluster_limits: ClusterLimits = field(default_factory=ClusterLimits)
    cluster_manager: Unused = None
    always_delay_drain_processing: Unused = None
    spot_fleet_resource_groups_cache_seconds: Unused = None
    auto_scaling_resource_groups_cache_seconds: Unused = None
    fqdn: Unused = None
    mesos_api_url: Unused = None


class ClusterMetrics(Section):
    run_interval_seconds: Interval = 60


class SpotPrices(Section):
    run_interval_seconds: Interval = 300
    dedupe_interval_seconds: Interval = 60


class Batches(Section):
    cluster_metrics: ClusterMetrics = field(default_factory=ClusterMetrics)
    spot_prices: SpotPrices = field(default_factory=SpotPrices)
    drainer: Unused = None
    node_migration: Unused = None


class MesosNotice(Section):
    sfr: Seconds = 90
    asg: Seconds = 90


class Mesos(Section):
    mesos_agent_secret_path: Text | None = None


class ServiceFile(Layered):
    clusters: dict[str, Cluster] = {}
    cluster_limits: ClusterLimits = field(default_factory=ClusterLimits)
    cluster_config_directory: Text | None = None
    aws: Aws = field(default_factory=Aws)
    global_redraining_delay_seconds: Seconds = 15
    module_config: Annotated[list[dict[str, Any]], Meta(description="a list of modules")] = []
    batches: Batches = field(default_factory=Batches)
    drain_termination_timeout_seconds: MesosNotice = field(default_factory=MesosNotice)
    mesos_maintenance_timeout_seconds: Interval = 600
    mesos: Mesos = field(default_factory=Mesos)
    mesos_clusters: Unused = None
    module_env_config: Unused = None
    monitoring_client: Unused = None
