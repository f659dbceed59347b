"""What one direct group can launch now, from its launch setup and the catalogue."""

from collections.abc import Mapping, Sequence
from typing import Final

from msgspec import structs

from clusterman.aws.catalogue import WAIT_SECONDS, Offered
from clusterman.aws.context import CloudContext
from clusterman.aws.descriptions import with_node_template
from clusterman.aws.direct.launch_setup import MARKET_LABELS, LaunchSetup, SetupError, read_setup
from clusterman.aws.direct.type_choice import chosen_types, patterns_to_load
from clusterman.aws.drift import with_drift
from clusterman.aws.ec2 import template_version
from clusterman.aws.feed import Feed
from clusterman.aws.next_node import with_location
from clusterman.aws.reads import joined
from clusterman.core.discovery import DirectSpec
from clusterman.core.groups import Group, Instance
from clusterman.core.offerings import Market, Offering
from clusterman.errors import ActionError

_SETUP_VALID_SECONDS: Final = 60
_Unused = Mapping[tuple[str, str], int]


class Source:
    """Only the first read of the setup is waited for. Later ones run in the background."""

    def __init__(self, context: CloudContext, spec: DirectSpec, priority: int) -> None:
        self._session, self._catalogue = context.session, context.catalogue
        self.spec, self._priority = spec, priority
        self._now, self._lookups = context.now, context.lookups
        self._setups: Feed[LaunchSetup | str] = Feed(
            f"read the launch template and subnets of {spec.id}",
            self._read_setup,
            context.elapsed,
            valid_seconds=_SETUP_VALID_SECONDS,
            longest_retry_seconds=_SETUP_VALID_SECONDS,
        )
        self.patterns = patterns_to_load(spec)
        self.offerings: tuple[Offering, ...] = ()
        # Each holds a result with its inputs, so that a steady cycle does not go through the catalogue again.
        self._chosen: tuple[object, str, frozenset[str]] = None, "", frozenset()
        self._reserved: tuple[Offered | None, _Unused] = None, {}

    def load(self) -> None:
        if self._setups.load([self.spec.id]):
            self._setups.wait(WAIT_SECONDS)
        if isinstance(setup := self._setups.values.get(self.spec.id), LaunchSetup):
            self._lookups.load_label_sources([setup.image], setup.subnets)

    @property
    def setup(self) -> LaunchSetup:
        """The last known one. Raises ActionError if there is none."""
        found = self._setups.values.get(self.spec.id)
        if not isinstance(found, LaunchSetup):
            raise ActionError(found or self._setups.error or f"the launch template of {self.spec.id} is being read")
        return found

    def described(self, group: Group, unused: _Unused) -> Group:
        """Adds what the group can launch. `unused` counts reserved instances by type and zone. Never waits for AWS."""
        spec = self.spec
        group = structs.replace(group, priority=self._priority, limits=spec.limits)
        try:
            setup = self.setup
        except ActionError as error:
            # Removed nodes could not be replaced.
            return structs.replace(group, cannot_launch=str(error), doubt=str(error))
        offered = self._catalogue.offered(self._names(setup), setup.subnets, spec.markets)
        if self._reserved[0] is not offered or self._reserved[1] != unused:
            self._reserved, self.offerings = (offered, unused), _with_reservations(offered.offerings, unused)
        blocker = None if self.offerings else self._why_nothing(setup)
        group = structs.replace(
            group,
            zones=tuple(setup.subnets),
            types=offered.types,
            image=setup.image,
            offerings=self.offerings,
            estimated_prices=offered.estimated_prices,
            market_labels={market: MARKET_LABELS[market] for market in spec.markets},
            cannot_launch=blocker,
            doubt=joined(blocker, self._setups.error),
        )
        group = with_location(group, self._session.region, self._lookups)
        return with_node_template(group, setup.hints, [setup.name, setup.version, setup.image])

    def with_drift(self, instance: Instance) -> Instance:
        if not isinstance(setup := self._setups.values.get(self.spec.id), LaunchSetup):
            return instance
        return with_drift(instance, setup.image, template_version(setup.template_id, setup.version), setup.read_at)

    def _names(self, setup: LaunchSetup) -> frozenset[str]:
        types, architecture = self._catalogue.types, setup.architecture
        if self._chosen[0] is not types or self._chosen[1] != architecture:
            self._chosen = types, architecture, chosen_types(self.spec, types, architecture)
        return self._chosen[2]

    def _why_nothing(self, setup: LaunchSetup) -> str:
        if not self._catalogue.has_loaded(self.patterns):
            return self._catalogue.types_error or f"the instance types of {self.spec.id} are being listed"
        return (
            f"no instance type of {self.spec.id} is offered in {', '.join(setup.subnets)} for its "
            f"{setup.architecture} image; check instance_types and exclude_instance_types"
        )

    def _read_setup(self, _: list[str]) -> dict[str, LaunchSetup | str]:
        try:
            now = self._now()
            return {self.spec.id: structs.replace(read_setup(self._session, self.spec), read_at=now)}
        except SetupError as error:
            return {self.spec.id: str(error)}


def _with_reservations(offerings: Sequence[Offering], unused: _Unused) -> tuple[Offering, ...]:
    return tuple(
        structs.replace(each, reserved=unused[each.type, each.zone])
        if each.market is Market.ON_DEMAND and (each.type, each.zone) in unused
        else each
        for each in offerings
    )
