"""The node that an instance type is expected to become in a group that has not run that type."""

from collections.abc import Sequence
from typing import Final

from msgspec import structs

from clusterman.core.groups import Group, InstanceType
from clusterman.core.memory import Template
from clusterman.core.policy import Policy
from clusterman.core.resources import DISK
from clusterman.core.selectors import ZONE_ID_LABEL, ZONE_LABELS
from clusterman.planner.pool.devices import with_predicted_devices
from clusterman.planner.pool.templates import catalogue_template

_MOST_MEASURED_TYPES: Final = 40
# These depend on the type, so those of another type's node say nothing.
_UNPREDICTABLE_LABELS: Final = ("beta.kubernetes.io/arch", "nvidia.com/")


def measured_templates(live: Sequence[Template], remembered: Sequence[Template]) -> tuple[Template, ...]:
    """A direct group also remembers the types that it no longer runs, since it may launch them again."""
    running = {template.instance_type for template in live}
    earlier = [template for template in remembered if template.instance_type not in running]
    return (*live, *earlier[: max(_MOST_MEASURED_TYPES - len(live), 0)])


def predicted_template(group: Group, kind: InstanceType, model: Template | None, policy: Policy) -> Template:
    """`model` is a measured node of the group. It shows what the launch template and the DaemonSets add."""
    template = catalogue_template(group, kind, policy)
    unknown, allocatable = template.unknown, {**template.allocatable, **kind.allocatable}
    if model is not None:
        own = {key for other in group.types if other.name == model.instance_type for key in other.labels}
        inherited = {k: v for k, v in model.labels.items() if k not in own and not k.startswith(_UNPREDICTABLE_LABELS)}
        guessed = {key: value for key, value in template.labels.items() if key not in (*ZONE_LABELS[1:], ZONE_ID_LABEL)}
        allocatable |= {DISK: model.allocatable[DISK]} if DISK in model.allocatable else {}
        template = structs.replace(
            model,
            instance_type=kind.name,
            weight=kind.weight,
            labels=guessed | inherited | dict(kind.labels),
            numa_zones=(),
        )
    unknown = tuple(name for name in unknown if name not in allocatable)
    return with_predicted_devices(structs.replace(template, allocatable=allocatable, unknown=unknown), group, model)
