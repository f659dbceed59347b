"""What an instance type's name says about it, for when EC2 cannot be asked."""

import re
from typing import Final

from clusterman.aws.instance_types import family_labels, predict_allocatable, type_labels
from clusterman.core.groups import InstanceType
from clusterman.core.resources import CPU, MEMORY, NVIDIA_GPU

ARCHITECTURE: Final = "kubernetes.io/arch"
_NAME: Final = re.compile(r"(?P<family>(?P<kind>[a-z]+)(?P<generation>\d+)(?P<traits>[a-z-]*))\.(?P<size>\w+)")
_SIZE: Final = re.compile(r"([1-9]\d?)?xlarge")
# GiB for each vCPU. Other families have sizes that are not in proportion, or hardware that the name does not tell.
_BY_KIND: Final = {"c": 2, "m": 4, "r": 8}
# fmt: off
_BY_FAMILY: Final = {
    "a1": 2, "c5n": 2.625, "g4dn": 4, "g5": 4, "g6": 4, "g6e": 8, "i3": 7.625, "i3en": 8, "i4g": 8, "i4i": 8, "i7i": 8,
    "i7ie": 8, "i8g": 8, "m4": 4, "r4": 7.625, "t3": 4, "t3a": 4, "t4g": 4, "x2gd": 16, "x2idn": 16, "x2iedn": 32,
    "x8g": 16, "x8i": 16, "z1d": 8,
}
# fmt: on
_FIRST_REGULAR_GENERATION: Final = 5
_GPUS_BY_VCPUS: Final = {48: 4, 96: 4, 192: 8}
# The pods that the VPC CNI has addresses for, by the most vCPUs. A few new families hold more.
_POD_SLOTS: Final = ((1, 8), (2, 29), (12, 58), (48, 234), (1000, 737))
_FEW_POD_SLOTS: Final = {
    "g4dn": ((16, 29), (32, 58), (48, 234), (1000, 58)),
    "m4": ((2, 20), (8, 58), (1000, 234)),
    **dict.fromkeys(("t3", "t3a", "t4g"), ((2, 35), (1000, 58))),
}
_BURSTABLE_MEDIUM: Final = 2, 4096, 17  # vCPUs, MiB and pod slots


def type_from_name(name: str) -> InstanceType | None:
    """With no price. None if the name does not tell the shape. It does not check that AWS has that size."""
    if not (parts := _NAME.fullmatch(name)):
        return None
    family, regular = parts["family"], int(parts["generation"]) >= _FIRST_REGULAR_GENERATION
    gib, vcpus = _BY_FAMILY.get(family) or regular * _BY_KIND.get(parts["kind"], 0), _vcpus(parts["size"])
    if not gib or not vcpus:
        return None
    mib = int(gib * 1024 * vcpus)
    slots = next(slots for most, slots in _FEW_POD_SLOTS.get(family, _POD_SLOTS) if vcpus <= most)
    if parts["kind"] == "t" and vcpus == 1:
        vcpus, mib, slots = _BURSTABLE_MEDIUM
    architecture = "arm64" if family == "a1" or parts["traits"].startswith("g") else "amd64"
    resources = {CPU: vcpus * 1000, MEMORY: mib * 2**20}
    if parts["kind"] == "g":
        resources[NVIDIA_GPU] = _GPUS_BY_VCPUS.get(vcpus, 1)
    labels = type_labels(name) | family_labels(name) | {ARCHITECTURE: architecture}
    allocatable = resources | predict_allocatable(vcpus, mib, slots, architecture)
    return InstanceType(name, 1, resources, labels, allocatable=allocatable)


def _vcpus(size: str) -> int:
    if multiple := _SIZE.fullmatch(size):
        return 4 * int(multiple[1] or 1)
    return {"medium": 1, "large": 2}.get(size, 0)
