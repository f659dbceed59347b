"""What AWS adds to a group's next node, besides what the group's tags declare."""

from typing import Final

from msgspec import structs

from clusterman.aws.instance_types import EFA
from clusterman.aws.lookups import Lookups
from clusterman.core.groups import Group, InstanceType
from clusterman.core.selectors import OS_LABELS

_REGION_LABELS: Final = ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region")
# EKS adds a request for one to every Windows pod.
_WINDOWS_ADDRESS: Final = "vpc.amazonaws.com/PrivateIPv4Address"


def with_location(group: Group, region: str, lookups: Lookups) -> Group:
    """Adds the labels of the region, the zones and the image's operating system."""
    labels = dict.fromkeys(_REGION_LABELS, region)
    if system := lookups.system_of(group.image):
        labels |= dict.fromkeys(OS_LABELS, system)
    zone_ids = {zone: lookups.zone_ids[zone] for zone in group.zones if zone in lookups.zone_ids}
    return structs.replace(group, cloud_labels=labels | dict(group.cloud_labels), zone_ids=zone_ids)


def with_interfaces(group: Group, lookups: Lookups, efa_interfaces: int | None) -> Group:
    """A node advertises only the EFA interfaces that its template attaches, and on Windows also its addresses."""
    windows = group.cloud_labels.get(OS_LABELS[0]) == "windows"

    def adjusted(kind: InstanceType) -> InstanceType:
        resources, allocatable = dict(kind.resources), dict(kind.allocatable)
        if efa_interfaces is not None and EFA in resources:
            resources[EFA] = allocatable[EFA] = min(resources[EFA], efa_interfaces)
        if windows and (addresses := lookups.type_facts(kind.name).addresses):
            allocatable[_WINDOWS_ADDRESS] = addresses - 1
        return structs.replace(kind, resources=resources, allocatable=allocatable)

    if not windows and efa_interfaces is None:
        return group
    return structs.replace(group, types=tuple(map(adjusted, group.types)))
