"""The devices and attach slots that a group's new node is expected to advertise, some time after it joins."""

from collections.abc import Sequence
from typing import Final

from msgspec import structs

from clusterman.core.devices import Device
from clusterman.core.groups import Group
from clusterman.core.memory import GroupMemory, Template
from clusterman.core.nodes import Node
from clusterman.core.resources import AMD_GPU, ATTACH_SLOTS, DEVICES, NVIDIA_GPU, Amounts, is_extended

_NVIDIA_DRIVER: Final = "gpu.nvidia.com"
_NVIDIA_DEVICES: Final = DEVICES + _NVIDIA_DRIVER
_GPUS: Final = (NVIDIA_GPU, AMD_GPU, _NVIDIA_DEVICES, DEVICES + "gpu.amd.com")
# All that NVIDIA's device class for whole GPUs asks about.
_SOME_GPU: Final = Device(_NVIDIA_DRIVER, {f"{_NVIDIA_DRIVER}/type": "gpu"})


def usable_templates(group: Group, memory: GroupMemory) -> list[Template]:
    """The remembered templates that still describe what the group launches."""
    if memory.recipe != group.recipe:
        return []
    launchable = {kind.name for kind in group.types}
    return [template for template in memory.templates if not launchable or template.instance_type in launchable]


def promised_devices(group: Group, instance_type: str, remembered: Sequence[Template]) -> dict[str, int]:
    """The extended resources that a node of this type should come to advertise."""
    sources = [kind.resources for kind in group.types if kind.name == instance_type]
    sources += [template.allocatable for template in remembered if template.instance_type == instance_type]
    sources.append(group.resources)
    return {name: amount for source in sources for name, amount in source.items() if amount and is_extended(name)}


def awaited_devices(group: Group, instance_type: str, remembered: Sequence[Template]) -> dict[str, int]:
    """What a young node is given time to advertise. The first of its type may have been launched on a guess."""
    promised = promised_devices(group, instance_type, remembered)
    return promised if any(each.instance_type == instance_type for each in remembered) else with_gpu_driver(promised)


def with_gpu_driver(amounts: Amounts) -> dict[str, int]:
    """Until a node has been seen, its GPUs may be offered by a device plugin or by a DRA driver."""
    return {_NVIDIA_DEVICES: amounts[NVIDIA_GPU], **amounts} if amounts.get(NVIDIA_GPU) else dict(amounts)


def gpus_in(amounts: Amounts) -> int:
    return max(amounts.get(name, 0) for name in _GPUS)


def measured_devices(model: Node, instance_type: str, remembered: Sequence[Template]) -> tuple[Device, ...]:
    """Those of a live node, and the remembered ones of the drivers that have not published on it yet."""
    drivers = {device.driver for device in model.devices}
    earlier = (device for each in remembered if each.instance_type == instance_type for device in each.devices)
    live = (_anonymous(device, position) for position, device in enumerate(model.devices))
    return (*live, *(device for device in earlier if device.driver not in drivers))


def with_predicted_devices(template: Template, group: Group, model: Template | None) -> Template:
    """For a type that the group has not run. Its attach limits are guessed from `model`, a node of another type."""
    limits = {name: n for name, n in model.allocatable.items() if name.startswith(ATTACH_SLOTS)} if model else {}
    # Devices that are not described suit any waiting claim. A direct group would try type after type on that hope.
    devices = (_SOME_GPU,) * min(template.allocatable.get(_NVIDIA_DEVICES, 0), 64) if group.direct else ()
    return structs.replace(template, allocatable={**limits, **template.allocatable}, devices=devices)


def _anonymous(device: Device, position: int) -> Device:
    """No new node will have the device that a claim names by its UUID."""
    key = f"{device.driver}/uuid"
    if key not in device.attributes:
        return device
    return structs.replace(device, attributes={**device.attributes, key: f"new-{position}"})
