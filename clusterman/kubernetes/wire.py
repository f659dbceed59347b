"""The fields of Kubernetes objects that we read. The decoder skips the rest without building them."""

from datetime import datetime

from msgspec import Struct, field

Quantities = dict[str, str | float]


class Wire(Struct, rename="camel", gc=False):
    pass


class Owner(Wire):
    kind: str = ""
    name: str = ""
    controller: bool = False


class Meta(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[Owner] | None = None


class Object(Wire):
    metadata: Meta = field(default_factory=Meta)


class Expression(Wire):
    key: str
    operator: str
    values: list[str] | None = None


class LabelSelector(Wire):
    match_labels: dict[str, str] | None = None
    match_expressions: list[Expression] | None = None


class NodeSelectorTerm(Wire):
    match_expressions: list[Expression] | None = None
    match_fields: list[Expression] | None = None


class NodeSelector(Wire):
    node_selector_terms: list[NodeSelectorTerm] | None = None


class PodAffinityTerm(Wire):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: list[str] | None = None
    namespace_selector: LabelSelector | None = None


class NodeAffinity(Wire):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class PodAffinity(Wire):
    required: list[PodAffinityTerm] | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Wire):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Wire):
    topology_key: str
    when_unsatisfiable: str
    max_skew: int = 1
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None
    match_label_keys: list[str] | None = None


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class ResourceRequirements(Wire):
    requests: Quantities | None = None


class ContainerPort(Wire):
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = field(default="", name="hostIP")


class Container(Wire):
    name: str = ""
    resources: ResourceRequirements | None = None
    ports: list[ContainerPort] | None = None
    restart_policy: str | None = None


class ClaimReference(Wire):
    claim_name: str


class EbsSource(Wire):
    volume_id: str = field(default="", name="volumeID")


class EmptyDir(Wire):
    medium: str = ""


class Volume(Wire):
    name: str = ""
    persistent_volume_claim: ClaimReference | None = None
    ephemeral: Wire | None = None
    empty_dir: EmptyDir | None = None
    host_path: Wire | None = None
    aws_elastic_block_store: EbsSource | None = None


class DeviceClaimReference(Wire):
    name: str = ""
    resource_claim_name: str | None = None


class PodSpec(Wire):
    node_name: str = ""
    containers: list[Container] = []
    init_containers: list[Container] = []
    resources: ResourceRequirements | None = None
    overhead: Quantities | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: list[SpreadConstraint] = []
    volumes: list[Volume] = []
    resource_claims: tuple[DeviceClaimReference, ...] = ()
    priority: int = 0
    restart_policy: str = "Always"
    scheduling_gates: list[Wire] = []


class Condition(Wire):
    type: str
    status: str = ""
    reason: str = ""


class ContainerStatus(Wire):
    name: str = ""
    allocated_resources: Quantities | None = None
    resources: ResourceRequirements | None = None


class PodStatus(Wire):
    phase: str = ""
    reason: str = ""
    message: str = ""
    qos_class: str = ""
    nominated_node_name: str = ""
    start_time: datetime | None = None
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    resource_claim_statuses: tuple[DeviceClaimReference, ...] = ()


class Pod(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class Taint(Wire):
    key: str
    effect: str
    value: str = ""


class NodeSpec(Wire):
    provider_id: str = field(default="", name="providerID")
    unschedulable: bool = False
    taints: list[Taint] | None = None


class Address(Wire):
    type: str
    address: str


class NodeInfo(Wire):
    kernel_version: str = ""
    os_image: str = ""
    kubelet_version: str = ""


class NodeCondition(Condition):
    last_transition_time: datetime | None = None


class NodeStatus(Wire):
    node_info: NodeInfo = field(default_factory=NodeInfo)
    capacity: Quantities | None = None
    allocatable: Quantities | None = None
    conditions: list[NodeCondition] | None = None
    addresses: list[Address] | None = None


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class BudgetSpec(Wire):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str | None = None


class BudgetStatus(Wire):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    observed_generation: int | None = None


class Budget(Object):
    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)


class CsiSource(Wire):
    driver: str = ""
    volume_handle: str = ""


class VolumeAffinity(Wire):
    required: NodeSelector | None = None


class PersistentVolumeSpec(Wire):
    node_affinity: VolumeAffinity | None = None
    csi: CsiSource | None = None
    aws_elastic_block_store: EbsSource | None = None
    storage_class_name: str | None = None
    access_modes: list[str] | None = None
    volume_mode: str | None = None
    capacity: Quantities | None = None
    claim_ref: Meta | None = None


class Phase(Wire):
    phase: str = ""


class PersistentVolume(Object):
    spec: PersistentVolumeSpec = field(default_factory=PersistentVolumeSpec)
    status: Phase = field(default_factory=Phase)


class Attribute(Wire):
    name: str
    value: str


class ZoneResource(Wire):
    name: str
    capacity: str | float = 0
    allocatable: str | float = 0
    available: str | float = 0


class Zone(Wire):
    name: str
    type: str = ""
    resources: list[ZoneResource] | None = None


class ResourceTopology(Object):
    attributes: list[Attribute] | None = None
    topology_policies: list[str] | None = None
    zones: list[Zone] | None = None
