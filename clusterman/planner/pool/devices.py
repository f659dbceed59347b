"""The devices that a group's new node is expected to advertise, some time after it joins."""

from collections.abc import Sequence

from clusterman.core.groups import Group
from clusterman.core.memory import GroupMemory, Template
from clusterman.core.resources import is_extended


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
