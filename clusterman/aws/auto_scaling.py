"""A pool's Auto Scaling groups."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

from msgspec import structs

from clusterman.aws.context import CloudContext
from clusterman.aws.descriptions import (
    Description,
    is_selected,
    launch_source_of,
    lifecycle_of,
    purchase_options_of,
    tags_of,
    to_group,
    type_names_of,
)
from clusterman.aws.ec2 import Ec2, batches
from clusterman.aws.launch_failures import LaunchFailures, failure_in_activities
from clusterman.aws.listing import Listing, checked_for_removal, with_doubt, with_failed_reads
from clusterman.aws.refreshes import Refreshes
from clusterman.aws.session import ONCE, Session, reading, writing
from clusterman.core.discovery import GroupSelector
from clusterman.core.groups import Group, LaunchFailure, Lifecycle
from clusterman.core.wording import some
from clusterman.errors import ObservationError

_MAX_NAMES: Final = 50
_MAX_FILTER_VALUES: Final = 5
_MAX_PROTECTIONS: Final = 50


def describe_groups(session: Session, **arguments: Any) -> list[Description]:
    with reading("list the Auto Scaling groups"):
        paginator = session.client("autoscaling").get_paginator("describe_auto_scaling_groups")
        return [
            found for page in paginator.paginate(**arguments, MaxRecords=100) for found in page["AutoScalingGroups"]
        ]


def _describe_named(session: Session, names: list[str]) -> list[Description]:
    pages = (describe_groups(session, AutoScalingGroupNames=batch) for batch in batches(names, _MAX_NAMES))
    return [found for page in pages for found in page]


def _filtered(session: Session, name: str, values: list[str]) -> list[Description]:
    filters = ({"Name": name, "Values": batch} for batch in batches(values, _MAX_FILTER_VALUES))
    return [found for each in filters for found in describe_groups(session, Filters=[each])]


class AutoScalingGroups:
    def __init__(self, context: CloudContext, selectors: Sequence[GroupSelector]) -> None:
        self._context, self._session, self._selectors = context, context.session, selectors
        self._ec2 = Ec2(context.session, context.reads)
        self._refreshes = Refreshes(context.session, context.reads, context.elapsed)
        self._failures = LaunchFailures(context.reads, "read the scaling activities")
        self._priorities: dict[str, int] = {}
        # Names are read together, however many entries of the config they come from.
        self._names = list(dict.fromkeys(name for selector in selectors for name in selector.names))
        self._queries: dict[str, Callable[[], list[Description]]] = {
            f"list the Auto Scaling groups with {selector}": partial(self._tagged, selector)
            for selector in selectors
            if not selector.names
        }
        for batch in batches(self._names, _MAX_NAMES):
            self._queries[f"describe {some(batch)}"] = partial(self._named, batch)
        self._last_found: dict[str, list[str]] = {}  # by query

    def groups(self, *, patient: bool) -> Listing:
        """Raises ObservationError if a query fails that has never worked, because the pool's size is then unknown."""
        patient = patient or (self._context.single_kind and len(self._queries) == 1)
        found: dict[str, Description] = {}
        unread: dict[str, str] = {}
        doubts = []
        for what, query in self._queries.items():
            first = what not in self._last_found
            try:
                described = self._context.reads.run(what, query, patient=patient or first)
            except ObservationError as error:
                if first:
                    raise
                doubts.append(str(error))
                unread |= dict.fromkeys(self._last_found[what], str(error))
            else:
                self._last_found[what] = [description["AutoScalingGroupName"] for description in described]
                found |= zip(self._last_found[what], described, strict=True)
        priorities: dict[str, int] = {}
        for selector in self._selectors:
            for name in selector.names or [name for name in found if self._selects(selector, found[name])]:
                if name in found:
                    priorities.setdefault(name, selector.priority)
        self._priorities = priorities
        return Listing(
            groups=self._complete([found[name] for name in priorities], whole_pool=True),
            unread={name: cause for name, cause in unread.items() if name not in found},
            missing={name: self._missing(name) for name in self._names if name not in found and name not in unread},
            doubts=doubts,
        )

    def group(self, group_id: str) -> Group:
        if not (described := describe_groups(self._session, AutoScalingGroupNames=[group_id])):
            raise ObservationError(self._missing(group_id))
        (group,) = self._complete(described, whole_pool=False)
        return checked_for_removal(group)

    def set_desired(self, group_id: str, desired: int) -> None:
        # No SDK retry: a late second copy could undo a decrement made in between.
        with writing(f"set the desired capacity of {group_id} to {desired}"):
            self._once.set_desired_capacity(AutoScalingGroupName=group_id, DesiredCapacity=desired, HonorCooldown=False)

    def shield(self, group_id: str, instance_ids: Sequence[str], *, shielded: bool) -> None:
        with writing(f"change scale-in protection in {group_id}"):
            for batch in batches(instance_ids, _MAX_PROTECTIONS):
                self._client.set_instance_protection(
                    AutoScalingGroupName=group_id, InstanceIds=batch, ProtectedFromScaleIn=shielded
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

    def _missing(self, name: str) -> str:
        region = self._client.meta.region_name
        return f"there is no Auto Scaling group {name} in {region}; check resource_groups and aws_region"

    def _selects(self, selector: GroupSelector, description: Description) -> bool:
        return is_selected(tags_of(description), selector, self._context.pool)

    def _named(self, names: list[str]) -> list[Description]:
        described = self._session.batcher.read("groups by name", names, partial(_describe_named, self._session))
        return [found for found in described if found["AutoScalingGroupName"] in names]

    def _tagged(self, selector: GroupSelector) -> list[Description]:
        # The filter only shortens the list. is_selected makes the exact comparison.
        if selector.tag is not None:
            name, value = "tag-key", selector.tag
        else:
            key, value = min(selector.tags.items())
            name = f"tag:{key}"
        described = self._session.batcher.read(f"groups by {name}", [value], partial(_filtered, self._session, name))
        return [found for found in described if self._selects(selector, found)]

    def _complete(self, descriptions: list[Description], *, whole_pool: bool) -> tuple[Group, ...]:
        lookups = self._context.lookups
        self._session.client("ec2")  # creating it takes a while, which must not count as a slow read
        zones = {
            entry["InstanceId"]: entry.get("AvailabilityZone", "")
            for description in descriptions
            for entry in description.get("Instances", ())
            # A hook's drain may find the node of a waiting instance by its address.
            if _is_alive(entry) or entry["LifecycleState"] == "Terminating:Wait"
        }
        facts = self._ec2.facts(zones, forget_others=whole_pool)
        templates = lookups.load_launch_settings(
            launch_source_of(description)
            for description in descriptions
            if not any(_is_alive(e) and e["InstanceId"] in facts.details for e in description.get("Instances", ()))
        )
        types = lookups.load_types(name for description in descriptions for name in type_names_of(description, lookups))
        groups, purchases = [], []
        for description in descriptions:
            group = to_group(description, lookups, facts.details, facts.tags)
            group = structs.replace(group, priority=self._priorities.get(group.id, 0))
            group = with_failed_reads(group, description.get("DesiredCapacityType"), facts.doubt, types, templates)
            groups.append(self._with_refresh(group, read=not whole_pool))
            purchases.append(purchase_options_of(description, group, lookups, facts.details))
        if whole_pool:
            groups = self._failures.added_to(groups, self._launch_failure)
        return self._context.prices.priced(list(zip(groups, purchases, strict=True)), refresh=whole_pool)

    def _with_refresh(self, group: Group, *, read: bool) -> Group:
        if group.cannot_shrink or not (group.desired or group.alive):
            return group
        try:
            cause = self._refreshes.read(group.id) if read else self._refreshes.remembered(group.id)
        except ObservationError as error:
            group, cause = with_doubt(group, str(error)), str(error)
        return structs.replace(group, cannot_shrink=cause) if cause else group

    def _launch_failure(self, name: str) -> LaunchFailure | None:
        reply = self._client.describe_scaling_activities(AutoScalingGroupName=name, MaxRecords=20)
        return failure_in_activities(reply["Activities"])


def _is_alive(entry: Description) -> bool:
    return lifecycle_of(entry.get("LifecycleState", "")) in (Lifecycle.PENDING, Lifecycle.RUNNING)
