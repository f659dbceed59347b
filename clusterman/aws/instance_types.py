"""Converts EC2's description of an instance type, and predicts what its node will offer to pods."""

import re
from collections.abc import Mapping
from typing import Any, Final

from msgspec import Struct

from clusterman.core.groups import InstanceType
from clusterman.core.offerings import Market
from clusterman.core.resources import AMD_GPU, CPU, MEMORY, NVIDIA_GPU, PODS

EFA: Final = "vpc.amazonaws.com/efa"
_MIB: Final = 2**20
_GPUS: Final = {"NVIDIA": NVIDIA_GPU, "AMD": AMD_GPU}
_ARCHITECTURES: Final = {"x86_64": "amd64", "arm64": "arm64"}
_ACCELERATORS: Final = ("GpuInfo", "NeuronInfo", "InferenceAcceleratorInfo", "FpgaInfo", "MediaAcceleratorInfo")
# The category, a memory size that only some names have (u-6tb1), and the generation.
_FAMILY: Final = re.compile(r"([a-z]+)(?:-\d+tb)?(\d+)")
_KARPENTER: Final = "karpenter.k8s.aws/instance-"
# The kernel sees 2.4% to 6.5% less memory than EC2 lists. Predicting too little is the safer error.
_VISIBLE_MEMORY: Final = 0.925
_ARM_FIRMWARE_MIB: Final = 64
_KUBELET_DEFAULT_PODS: Final = 110


class TypeFacts(Struct, frozen=True):
    """An instance type, and the facts that are needed to choose it."""

    kind: InstanceType  # with no price, and only the labels that every kubelet sets
    architecture: str = ""  # as Kubernetes names it; empty for Mac and 32-bit types
    markets: frozenset[Market] = frozenset()
    burstable: bool = False
    metal: bool = False
    accelerated: bool = False  # it has a GPU, an FPGA, or an inference, training or media chip
    addresses: int = 0  # IPv4, on one network interface
    zones: frozenset[str] = frozenset()  # that offer it, which does not mean that it is in stock

    @property
    def name(self) -> str:
        return self.kind.name

    @property
    def category(self) -> str:
        return family_labels(self.name).get(f"{_KARPENTER}category", "")

    @property
    def generation(self) -> int:
        return int(family_labels(self.name).get(f"{_KARPENTER}generation", 0))


def type_labels(name: str) -> dict[str, str]:
    return {"node.kubernetes.io/instance-type": name, "beta.kubernetes.io/instance-type": name}


def family_labels(name: str) -> dict[str, str]:
    """Returns Karpenter's labels for a type. No kubelet sets them, so only the nodes that we label have them."""
    family, _, size = name.partition(".")
    parts = {"family": family, "size": size}
    if match := _FAMILY.match(family):
        parts |= {"category": match[1], "generation": match[2]}
    return {_KARPENTER + key: value for key, value in parts.items()}


def to_type_facts(entry: Mapping[str, Any]) -> TypeFacts:
    """`entry` is an item of DescribeInstanceTypes."""
    name, vcpus, mib = entry["InstanceType"], entry["VCpuInfo"]["DefaultVCpus"], entry["MemoryInfo"]["SizeInMiB"]
    resources = {CPU: vcpus * 1000, MEMORY: mib * _MIB}
    for gpu in entry.get("GpuInfo", {}).get("Gpus", ()):
        if resource := _GPUS.get(gpu.get("Manufacturer", "NVIDIA")):
            # A fractional GPU is listed with a count of 0 and advertised as 1.
            resources[resource] = resources.get(resource, 0) + max(gpu.get("Count", 0), 1)
    resources |= _other_devices(entry)
    listed = entry.get("ProcessorInfo", {}).get("SupportedArchitectures", ())
    architecture = next((_ARCHITECTURES[each] for each in listed if each in _ARCHITECTURES), "")
    labels = type_labels(name) | ({"kubernetes.io/arch": architecture} if architecture else {})
    allocatable = resources | predict_allocatable(vcpus, mib, _pod_slots(entry.get("NetworkInfo", {})), architecture)
    return TypeFacts(
        InstanceType(name, 1, resources, labels, allocatable=allocatable),
        architecture,
        frozenset(market for market in Market if market in entry.get("SupportedUsageClasses", ())),
        burstable=entry.get("BurstablePerformanceSupported", False),
        metal=entry.get("BareMetal", False),
        accelerated=any(entry.get(key) for key in _ACCELERATORS),
        addresses=entry.get("NetworkInfo", {}).get("Ipv4AddressesPerInterface", 0),
    )


def predict_allocatable(vcpus: int, mib: int, pod_slots: int, architecture: str) -> dict[str, int]:
    """Returns the CPU, memory and pods that are left after the reservations of the EKS images."""
    reserved_cpu = 60 + 10 * min(vcpus - 1, 1) + 5 * min(max(vcpus - 2, 0), 2) + int(2.5 * max(vcpus - 4, 0))
    visible = int((mib - (_ARM_FIRMWARE_MIB if architecture == "arm64" else 0)) * _VISIBLE_MEMORY)
    return {
        CPU: vcpus * 1000 - reserved_cpu,
        MEMORY: max(visible * _MIB - reserved_memory(pod_slots), 0),
        # The limits of a managed node group. Other nodes may hold more, which is seen when one is measured.
        PODS: min(pod_slots, 110 if vcpus < 30 else 250),
    }


def reserved_memory(pod_slots: int) -> int:
    """Returns the bytes that the kubelet reserves, including its eviction threshold of 100 MiB."""
    return (255 + 11 * pod_slots + 100) * _MIB


def _other_devices(entry: Mapping[str, Any]) -> dict[str, int]:
    """Neuron chips and EFA interfaces, as AWS's device plugins name them."""
    chips = entry.get("NeuronInfo", {}).get("NeuronDevices", ())
    inferentia = (a for a in entry.get("InferenceAcceleratorInfo", {}).get("Accelerators", ()) if a.get("Count"))
    devices = {
        "aws.amazon.com/neuron": sum(chip.get("Count", 0) for chip in chips or inferentia),
        "aws.amazon.com/neuroncore": sum(c.get("Count", 0) * c.get("CoreInfo", {}).get("Count", 0) for c in chips),
        EFA: entry.get("NetworkInfo", {}).get("EfaInfo", {}).get("MaximumEfaInterfaces", 0),
    }
    return {name: count for name, count in devices.items() if count}


def _pod_slots(network: Mapping[str, Any]) -> int:
    """The VPC CNI gives each pod a secondary address on the default network card. Two pods use the host's network."""
    cards = {card.get("NetworkCardIndex"): card for card in network.get("NetworkCards", ())}
    interfaces = cards.get(network.get("DefaultNetworkCardIndex", 0), network).get("MaximumNetworkInterfaces")
    addresses = network.get("Ipv4AddressesPerInterface")
    return int(interfaces * (addresses - 1) + 2) if interfaces and addresses else _KUBELET_DEFAULT_PODS
