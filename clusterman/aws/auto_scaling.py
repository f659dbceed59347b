"""A pool's Auto Scaling groups."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Final

from msgspec import structs

from clusterman.aws.context import CloudContext
from clusterman.aws.descriptions import (
    Description,
    is_selected,
    launch_source_of,
    launch_sources_of,
    lifecycle_of,
    needs_template,
    purchase_options_of,
    tags_of,
    to_group,
    type_names_of,
    with_drifts,
)
from clusterman.aws.ec2 import Ec2, batches
from clusterman.aws.launch_failures import LaunchFailures, failure_in_activities
from clusterman.aws.listing import Listing, checked_for_removal, with_doubt, with_failed_reads
from clusterman.aws.next_node import with_interfaces, with_location
from clusterman.aws.node_groups import NodeGroups, node_group_of
from clusterman.aws.refreshes import Refreshes
from clusterman.aws.session import ONCE, Session, reading, writing
from clusterman.core.discovery import EKS_CLUSTER_TAG, GroupSelector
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
        self.node_groups = NodeGroups(context.session, context.reads, context.elapsed)
        self._failures = LaunchFailures(context.reads, "read the scaling activities")
        self._priorities: dict[str, int] = {}
        # Names are read together, however many entries of the config they come from.
        self._names = list(dict.fromkeys(name for selector in selectors for name in selector.names))
        self._queries: dict[str, Callable[[], list[Description]]] = {
            f"list the Auto Scaling groups with {selector}": partial(self._tagged, selector)
            # One call lists all the managed node groups of a cluster.
            for selector in (structs.replace(each, node_groups=()) for each in selectors if not each.names)
        }
        for batch in batches(self._names, _MAX_NAMES):
            self._queries[f"describe {some(batch)}"] = partial(self._named, batch)
        self._last_found: dict[str, list[str]] = {}  # by query
        self._behind: dict[tuple[str, str], str] = {}  # the Auto Scaling group of each managed node group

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
            missing={name: self._missing(name) for name in self._names if name not in found and name not in unread}
            | ({} if doubts else self._missing_node_groups(found.values())),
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

    def _missing_node_groups(self, found: Iterable[Description]) -> dict[str, str]:
        """By the name of the Auto Scaling group that each one last had, so that its size is remembered."""
        present = {key: each["AutoScalingGroupName"] for each in found if (key := node_group_of(each))}
        self._behind |= present
        named = ((each.tags[EKS_CLUSTER_TAG], name) for each in self._selectors for name in each.node_groups)
        return {
            self._behind.get((cluster, name), name): f"EKS cluster {cluster} in {self._session.region} has no managed "
            f"node group {name}; check resource_groups and aws_region"
            for cluster, name in named
            if (cluster, name) not in present
        }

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
        # The instances of a group show its type, so only a group without any needs its template.
        needed = any(
            needs_template(each)
            and not any(_is_alive(e) and e["InstanceId"] in facts.details for e in each.get("Instances", ()))
            for each in descriptions
        )
        sources = (source for each in descriptions for source in launch_sources_of(each))
        templates = lookups.load_launch_settings(sources, needed=needed) if whole_pool or needed else None
        types = lookups.load_types(name for description in descriptions for name in type_names_of(description, lookups))
        now = self._context.now()
        groups = [
            with_drifts(to_group(description, lookups, facts.details, facts.tags), description, lookups, now)
            for description in descriptions
        ]
        if whole_pool:
            # A group's current nodes show their own operating system.
            images = (group.image for group in groups if all(instance.drift for instance in group.alive))
            lookups.load_label_sources(images, (zone for group in groups for zone in group.zones))
            self._refreshes.watch([group.id for group in groups if any(i.drift for i in group.alive)])
        self.node_groups.load(descriptions, fresh=not whole_pool)
        purchases = []
        for n, description in enumerate(descriptions):
            group = structs.replace(groups[n], priority=self._priorities.get(groups[n].id, 0))
            purchases.append(purchase_options_of(description, group, lookups, facts.details))
            group = self._with_next_node(group, description, spot=purchases[n].launches_spot)
            group = with_failed_reads(group, description.get("DesiredCapacityType"), facts.doubt, types, templates)
            groups[n] = self._with_refresh(group, read=not whole_pool)
        if whole_pool:
            groups = self._failures.added_to(groups, self._launch_failure)
        return self._context.prices.priced(list(zip(groups, purchases, strict=True)), refresh=whole_pool)

    def _with_next_node(self, group: Group, description: Description, *, spot: bool) -> Group:
        lookups = self._context.lookups
        group = with_location(self.node_groups.described(group, description, spot=spot), self._session.region, lookups)
        return with_interfaces(group, lookups, lookups.launch_settings(launch_source_of(description)).efa_interfaces)

    def _with_refresh(self, group: Group, *, read: bool) -> Group:
        if group.cannot_shrink or not (group.desired or group.alive):
            return group
        try:
            cause = self._refreshes.read(group.id) if read else self._refreshes.remembered(group.id)
        except ObservationError as error:
            return structs.replace(with_doubt(group, str(error)), cannot_shrink=str(error))
        return structs.replace(group, cannot_shrink=cause, upgrading=cause) if cause else group

    def _launch_failure(self, name: str) -> LaunchFailure | None:
        reply = self._client.describe_scaling_activities(AutoScalingGroupName=name, MaxRecords=20)
        return failure_in_activities(reply["Activities"])


def _is_alive(entry: Description) -> bool:
    return lifecycle_of(entry.get("LifecycleState", "")) in (Lifecycle.PENDING, Lifecycle.RUNNING)
