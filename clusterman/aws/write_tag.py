"""Finds the groups and instances that deploy/iam-policy.json would not let us change, because they lack its tag."""

from collections.abc import Collection, Mapping, Sequence
from typing import Final

from clusterman.aws.auto_scaling import describe_groups
from clusterman.aws.descriptions import tags_of
from clusterman.aws.fleet_apis import Ec2FleetApi, SpotFleetApi
from clusterman.aws.session import Session, reading

KEY: Final = "clusterman"
VALUE: Final = "enabled"
_MAX_NAMES: Final = 50


def untagged_auto_scaling_groups(session: Session, names: Sequence[str]) -> list[str]:
    return [
        group["AutoScalingGroupName"]
        for first in range(0, len(names), _MAX_NAMES)
        for group in describe_groups(session, AutoScalingGroupNames=names[first : first + _MAX_NAMES])
        if not _allows_writes(tags_of(group))
    ]


def untagged_fleets(session: Session, fleet_ids: Sequence[str]) -> list[str]:
    with reading("read the fleets' tags"):
        return [
            fleet.id
            for wanted in fleet_ids
            for fleet in (SpotFleetApi() if wanted.startswith("sfr-") else Ec2FleetApi()).fleets(
                session.client("ec2"), wanted
            )
            if fleet.id == wanted and not _allows_writes(fleet.tag_sets[0])
        ]


def untagged_instances(session: Session, instance_ids: Collection[str]) -> list[str]:
    """A fleet's instances are terminated through EC2, which checks their own tags."""
    if not instance_ids:
        return []
    filters = [{"Name": "resource-type", "Values": ["instance"]}, {"Name": "value", "Values": [VALUE]}]
    with reading("read the instances' tags"):
        pages = session.client("ec2").get_paginator("describe_tags").paginate(Filters=filters)
        tagged = {
            tag["ResourceId"] for page in pages for tag in page["Tags"] if _allows_writes({tag["Key"]: tag["Value"]})
        }
    return sorted(set(instance_ids) - tagged)


def _allows_writes(tags: Mapping[str, str]) -> bool:
    """IAM ignores case in the key of a tag condition. StringEquals does not ignore it in the value."""
    return any(key.lower() == KEY and value == VALUE for key, value in tags.items())
