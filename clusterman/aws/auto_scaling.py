"""A pool's Auto Scaling groups."""

import logging
from collections.abc import Sequence
from typing import Any, Final

from botocore.parsers import ResponseParserError
from msgspec import structs

from clusterman.aws.descriptions import Description, is_selected, lifecycle_of, purchase_options_of, tags_of, to_group
from clusterman.aws.ec2 import Ec2
from clusterman.aws.prices import Prices
from clusterman.aws.session import AWS_ERRORS, ONCE, Session, code_of, describe, reading, writing
from clusterman.core.discovery import GroupSelector
from clusterman.core.groups import Group, LaunchFailure, Lifecycle
from clusterman.core.record import PoolId
from clusterman.errors import ObservationError

logger = logging.getLogger(__name__)

_MAX_NAMES: Final = 50
_MAX_PROTECTIONS: Final = 50
_REFRESH_FINISHED: Final = ("Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful")


def describe_groups(session: Session, **arguments: Any) -> list[Description]:
    with reading("list the Auto Scaling groups"):
        paginator = session.client("autoscaling").get_paginator("describe_auto_scaling_groups")
        return [
            found for page in paginator.paginate(**arguments, MaxRecords=100) for found in page["AutoScalingGroups"]
        ]


class AutoScalingGroups:
    def __init__(self, session: Session, pool: PoolId, selectors: Sequence[GroupSelector], prices: Prices) -> None:
        self._session, self._pool, self._selectors = session, pool, selectors
        self._ec2, self._prices = Ec2(session), prices
        self._priorities: dict[str, int] = {}
        self._supports_refreshes = True

    def groups(self) -> tuple[Group, ...]:
        found: dict[str, Description] = {}
        priorities: dict[str, int] = {}
        for selector in self._selectors:
            for description in self._select(selector):
                found.setdefault(description["AutoScalingGroupName"], description)
                priorities.setdefault(description["AutoScalingGroupName"], selector.priority)
        self._priorities = priorities
        return self._complete(list(found.values()), whole_pool=True)

    def group(self, group_id: str) -> Group:
        return self._complete(self._named([group_id]), whole_pool=False)[0]

    def set_desired(self, group_id: str, desired: int) -> None:
        # No SDK retry: a late second copy could undo a decrement made in between.
        with writing(f"set the desired capacity of {group_id} to {desired}"):
            self._once.set_desired_capacity(AutoScalingGroupName=group_id, DesiredCapacity=desired, HonorCooldown=False)

    def shield(self, group_id: str, instance_ids: Sequence[str], *, shielded: bool) -> None:
        with writing(f"change scale-in protection in {group_id}"):
            for start in range(0, len(instance_ids), _MAX_PROTECTIONS):
                self._client.set_instance_protection(
                    AutoScalingGroupName=group_id,
                    InstanceIds=list(instance_ids[start : start + _MAX_PROTECTIONS]),
                    ProtectedFromScaleIn=shielded,
                )

    def terminate(self, group_id: str, instance_id: str, *, decrement: bool) -> None:
        with writing(f"terminate {instance_id} of {group_id}"):
            self._once.terminate_instance_in_auto_scaling_group(
                InstanceId=instance_id, ShouldDecrementDesiredCapacity=decrement
            )

    @property
    def _client(self) -> Any:
        return self._session.client("autoscaling")

    @property
    def _once(self) -> Any:
        return self._session.client("autoscaling", ONCE)

    @property
    def _region(self) -> str:
        return str(self._client.meta.region_name)

    def _select(self, selector: GroupSelector) -> list[Description]:
        if selector.names:
            return self._named(selector.names)
        # The filter only shortens the list. is_selected makes the exact comparison.
        if selector.tag is not None:
            tag_filter = {"Name": "tag-key", "Values": [selector.tag]}
        else:
            key, value = min(selector.tags.items())
            tag_filter = {"Name": f"tag:{key}", "Values": [value]}
        tagged = describe_groups(self._session, Filters=[tag_filter])
        return [found for found in tagged if is_selected(tags_of(found), selector, self._pool)]

    def _named(self, names: Sequence[str]) -> list[Description]:
        found: list[Description] = []
        for start in range(0, len(names), _MAX_NAMES):
            found += describe_groups(self._session, AutoScalingGroupNames=list(names[start : start + _MAX_NAMES]))
        if missing := sorted(set(names) - {description["AutoScalingGroupName"] for description in found}):
            raise ObservationError(
                f"there is no Auto Scaling group {missing[0]} in {self._region}; check resource_groups and aws_region"
            )
        return found

    def _complete(self, descriptions: list[Description], *, whole_pool: bool) -> tuple[Group, ...]:
        alive = [
            entry["InstanceId"]
            for description in descriptions
            for entry in description.get("Instances", ())
            if lifecycle_of(entry.get("LifecycleState", "")) in (Lifecycle.PENDING, Lifecycle.RUNNING)
            or entry["LifecycleState"] == "Terminating:Wait"  # a hook's drain may find the node by its address
        ]
        details = self._ec2.details(alive, forget_others=whole_pool)
        instance_tags = self._ec2.instance_tags() if alive else {}
        groups = []
        for description in descriptions:
            group = to_group(description, self._ec2, details, instance_tags)
            short = whole_pool and group.fulfilled < group.desired
            group = structs.replace(
                group,
                priority=self._priorities.get(group.id, 0),
                cannot_shrink=group.cannot_shrink or (self._refresh(group.id) if group.desired else None),
                launch_failure=self._launch_failure(group.id) if short else None,
            )
            groups.append((group, purchase_options_of(description, group, self._ec2, details)))
        return self._prices.priced(groups, refresh=whole_pool)

    def _refresh(self, name: str) -> str | None:
        """Returns why the group must not shrink: an instance refresh is running, or the refreshes cannot be read."""
        if not self._supports_refreshes:
            return None
        try:
            refreshes = self._once.describe_instance_refreshes(AutoScalingGroupName=name, MaxRecords=5)[
                "InstanceRefreshes"
            ]
        except AWS_ERRORS as error:
            not_implemented = isinstance(error, ResponseParserError) or code_of(error) in ("500", "501")
            if not_implemented and ".amazonaws." not in self._once.meta.endpoint_url:
                logger.info(
                    "%s does not implement instance refreshes, so none is assumed", self._once.meta.endpoint_url
                )
                self._supports_refreshes = False
                return None
            return f"it is unknown whether {name} is refreshing its instances: {describe(error)}"
        running = any(refresh.get("Status") not in _REFRESH_FINISHED for refresh in refreshes)
        return f"an instance refresh is running in {name}" if running else None

    def _launch_failure(self, name: str) -> LaunchFailure | None:
        """Returns the group's latest finished launch, if it failed."""
        try:
            activities = self._client.describe_scaling_activities(AutoScalingGroupName=name, MaxRecords=20)[
                "Activities"
            ]
        except AWS_ERRORS as error:
            # The boot timeout detects the same failure later.
            logger.warning("could not read the scaling activities of %s: %s", name, describe(error))
            return None
        for activity in sorted(activities, key=lambda activity: activity["StartTime"], reverse=True):
            if activity.get("Description", "").startswith(("Terminating", "Detaching", "Moving")):
                continue
            if activity["StatusCode"] in ("Failed", "Cancelled"):
                message = activity.get("StatusMessage") or activity["StatusCode"]
                return LaunchFailure(activity["StartTime"].timestamp(), message[:300])
            if activity["StatusCode"] == "Successful":
                return None
        return None
