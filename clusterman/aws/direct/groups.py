"""A pool's direct groups: reading them, launching into them, and terminating their instances."""

from collections.abc import Sequence
from typing import Final

from msgspec import structs

from clusterman.aws.context import CloudContext
from clusterman.aws.direct.fleet_calls import errors_in, fleet_request, instances_in
from clusterman.aws.direct.instances import Instances
from clusterman.aws.direct.reservations import Reservations
from clusterman.aws.direct.shortfalls import SHORTFALLS, FleetError, unavailable_after
from clusterman.aws.direct.source import Source
from clusterman.aws.listing import Listing, with_doubt
from clusterman.aws.session import CallLimits, code_of, reading, writing
from clusterman.core.discovery import GroupSelector
from clusterman.core.groups import Group, Instance, LaunchResult
from clusterman.core.offerings import Launch, Market
from clusterman.core.resources import CPU
from clusterman.errors import ActionError, ObservationError, UnconfirmedError

# An instant fleet answers only after it has tried every choice.
CREATE_FLEET: Final = CallLimits(read_seconds=30, attempts=1)
_LIST: Final = "list the instances of the ec2 groups"
_EXTRA_SECONDS: Final = 5  # for a full listing of a large pool


class DirectGroups:
    def __init__(self, context: CloudContext, selectors: Sequence[GroupSelector]) -> None:
        self._context, self._catalogue = context, context.catalogue
        self._sources = {
            each.direct.id: Source(context, each.direct, each.priority) for each in selectors if each.direct
        }
        self._instances = Instances(context.session, context.pool, context.elapsed)
        self._reservations = Reservations(context)

    def groups(self, *, patient: bool) -> Listing:
        """Raises ObservationError if the instances have never been listed, because the pool's size is then unknown."""
        first, doubt = not self._instances.ever_listed, None
        try:
            self._context.reads.run(_LIST, self._instances.read, patient=patient or first, extra_seconds=_EXTRA_SECONDS)
        except ObservationError as error:
            if first:
                raise
            # Only we add instances, so the last listing and our launches give the most that there can be.
            doubt = str(error)
        members = self._instances.by_group()
        self._load([each for instances in members.values() for each in instances])
        # A group that has left the config is listed for as long as it has instances, so that they do not leak.
        groups = (self._group(name, members.get(name, ())) for name in {**self._sources, **members})
        return Listing(tuple(structs.replace(with_doubt(each, doubt), outdated=bool(doubt)) for each in groups))

    def group(self, group_id: str) -> Group:
        with reading(_LIST):
            self._instances.read()
        members = self._instances.by_group().get(group_id, ())
        if source := self._sources.get(group_id):
            source.load()
        return self._group(group_id, members)

    def set_desired(self, group_id: str, desired: int) -> None:
        raise ActionError(f"{group_id} is a direct group, which has no desired capacity")

    def shield(self, group_id: str, instance_ids: Sequence[str], *, shielded: bool) -> None:
        raise ActionError(f"{group_id} is a direct group, which has no scale-in protection")

    def terminate(self, group_id: str, instance_id: str, *, decrement: bool) -> None:
        """Ignores `decrement`, because AWS replaces no instance of a direct group."""
        self._instances.terminate(group_id, instance_id)
        self._reservations.expire()

    def launch(self, launch: Launch) -> LaunchResult:
        if (source := self._sources.get(launch.group)) is None:
            raise ActionError(f"{launch.group} is not an ec2 entry of resource_groups, so nothing was launched")
        known = [each for each in self._instances.by_group().get(launch.group, ()) if each.launch_token == launch.token]
        if known and len(known) >= launch.count:
            return LaunchResult(tuple(map(self._priced, known)))
        instances, errors = self._create_fleet(launch, source)
        self._instances.add(launch.group, instances)
        self._reservations.expire()
        if not instances and errors and all(error.is_refusal for error in errors):
            raise ActionError(f"could not launch in {launch.group}: {errors[0]}")
        unavailable = unavailable_after(errors, launch.choices, source.offerings, self._cpus)
        return LaunchResult(tuple(map(self._priced, instances)), unavailable)

    def _create_fleet(self, launch: Launch, source: Source) -> tuple[tuple[Instance, ...], list[FleetError]]:
        source.load()
        setup = source.setup
        request = fleet_request(launch, self._context.pool, source.spec, setup)
        try:
            with writing(f"launch in {launch.group}"):
                reply = self._context.session.client("ec2", CREATE_FLEET).create_fleet(**request)
        except (ActionError, UnconfirmedError) as error:
            code = code_of(error.__cause__)
            if code == "IdempotentParameterMismatch":
                return self._launched_earlier(launch), []
            if code in SHORTFALLS:
                return (), [FleetError(code, str(error), None)]
            raise
        return instances_in(reply, launch, setup), errors_in(reply, launch, setup)

    def _launched_earlier(self, launch: Launch) -> tuple[Instance, ...]:
        """The token was sent before the subnets or tags changed, so AWS does not repeat its answer."""
        try:
            found = self._instances.with_token(launch.group, launch.token)
        except ObservationError as error:
            raise UnconfirmedError(str(error)) from error
        if not found:
            raise UnconfirmedError(f"launch {launch.token} was sent earlier, and EC2 lists no instance of it so far")
        return found

    def _load(self, instances: Sequence[Instance]) -> None:
        sources = self._sources.values()
        for source in sources:
            source.load()
        patterns = [pattern for source in sources for pattern in source.patterns]
        # A running type may no longer be in the config. It still has a price, and counts against the limits.
        others = {each.type for each in instances} - self._catalogue.types.keys()
        self._catalogue.load_types([*patterns, *others] if self._catalogue.has_loaded(patterns) else patterns)
        if any(Market.ON_DEMAND in source.spec.markets for source in sources):
            self._reservations.refresh()

    def _group(self, name: str, instances: Sequence[Instance]) -> Group:
        group = Group(id=name, desired=sum(each.alive for each in instances), direct=True)
        if source := self._sources.get(name):
            group = source.described(group, self._reservations.unused)
            instances = list(map(source.with_drift, instances))
        else:
            group = structs.replace(group, cannot_launch="it is no longer in resource_groups")
        others = {each.type for each in instances} - {kind.name for kind in group.types}
        zones, markets = {each.zone for each in instances}, {each.market for each in instances if each.market}
        running = self._catalogue.offered(others, zones, markets).types if others else ()
        types = (*group.types, *running) if running else group.types
        return structs.replace(group, instances=tuple(map(self._priced, instances)), types=types)

    def _cpus(self, name: str) -> int:
        return facts.kind.resources[CPU] if (facts := self._catalogue.types.get(name)) else 0

    def _priced(self, instance: Instance) -> Instance:
        price = self._catalogue.instance_price(instance.type, instance.zone, instance.market or Market.ON_DEMAND)
        return structs.replace(instance, price=price.amount, estimated_price=price.estimated) if price else instance
