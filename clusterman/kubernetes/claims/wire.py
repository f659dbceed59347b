"""The fields that we read of the objects behind claims."""

from msgspec import field

from clusterman.kubernetes.wire import LabelSelector, NodeSelector, Object, Phase, ResourceRequirements, Wire


class VolumeClaimSpec(Wire):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: list[str] | None = None
    volume_mode: str | None = None
    selector: LabelSelector | None = None
    resources: ResourceRequirements | None = None


class VolumeClaim(Object):
    spec: VolumeClaimSpec = field(default_factory=VolumeClaimSpec)
    status: Phase = field(default_factory=Phase)


class TopologyRequirement(Wire):
    key: str
    values: list[str] | None = None


class TopologyTerm(Wire):
    match_label_expressions: list[TopologyRequirement] | None = None


class StorageClass(Object):
    provisioner: str = ""
    volume_binding_mode: str | None = None
    allowed_topologies: list[TopologyTerm] | None = None


class AttachLimit(Wire):
    count: int | None = None


class NodeDriver(Wire):
    name: str
    allocatable: AttachLimit | None = None


class CsiNodeSpec(Wire):
    drivers: list[NodeDriver] | None = None


class CsiNode(Object):
    spec: CsiNodeSpec = field(default_factory=CsiNodeSpec)


class CsiDriverSpec(Wire):
    storage_capacity: bool | None = None


class CsiDriver(Object):
    spec: CsiDriverSpec = field(default_factory=CsiDriverSpec)


class AttachmentSource(Wire):
    persistent_volume_name: str | None = None


class AttachmentSpec(Wire):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = field(default_factory=AttachmentSource)


class Attachment(Object):
    spec: AttachmentSpec = field(default_factory=AttachmentSpec)


class Cel(Wire):
    expression: str = ""


class DeviceSelector(Wire):
    cel: Cel = field(default_factory=Cel)


class DeviceClassSpec(Wire):
    selectors: list[DeviceSelector] | None = None


class DeviceClass(Object):
    spec: DeviceClassSpec = field(default_factory=DeviceClassSpec)


class Attribute(Wire):
    string: str | None = None
    number: int | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")
    version: str | None = None


class Capacity(Wire):
    value: str | float = 0


class DeviceTaint(Wire):
    effect: str = ""


class Reach(Wire):
    """The nodes that can use a device. With neither field set, all can."""

    node_name: str | None = None
    node_selector: NodeSelector | None = None


class Device(Reach):
    name: str = ""
    attributes: dict[str, Attribute] | None = None
    capacity: dict[str, Capacity] | None = None
    taints: list[DeviceTaint] | None = None
    consumes_counters: list[Wire] | None = None
    allow_multiple_allocations: bool | None = None
    basic: "Device | None" = None  # v1beta1 has the fields here


class Pool(Wire):
    name: str = ""
    generation: int = 0


class SliceSpec(Reach):
    driver: str = ""
    pool: Pool = field(default_factory=Pool)
    per_device_node_selection: bool | None = None
    devices: list[Device] | None = None


class Slice(Object):
    spec: SliceSpec = field(default_factory=SliceSpec)


class Request(Wire):
    """A request, its `exactly`, or one of its `firstAvailable`. In v1beta1 the request has the fields itself."""

    name: str = ""
    device_class_name: str = ""
    selectors: list[DeviceSelector] | None = None
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool | None = None
    tolerations: list[Wire] | None = None
    capacity: Wire | None = None
    exactly: "Request | None" = None
    first_available: "list[Request] | None" = None


class Constraint(Wire):
    requests: list[str] | None = None
    match_attribute: str | None = None


class Requests(Wire):
    requests: list[Request] | None = None
    constraints: list[Constraint] | None = None


class DeviceClaimSpec(Wire):
    devices: Requests = field(default_factory=Requests)


class Result(Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None


class Results(Wire):
    results: list[Result] | None = None


class Allocation(Wire):
    devices: Results = field(default_factory=Results)
    node_selector: NodeSelector | None = None


class DeviceClaimStatus(Wire):
    allocation: Allocation | None = None


class DeviceClaim(Object):
    spec: DeviceClaimSpec = field(default_factory=DeviceClaimSpec)
    status: DeviceClaimStatus = field(default_factory=DeviceClaimStatus)
