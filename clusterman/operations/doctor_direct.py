"""The check of `clusterman doctor` for each `ec2` entry of `resource_groups`."""

from collections.abc import Iterator, Mapping

from msgspec import structs

from clusterman.aws.cloud import AwsCloud
from clusterman.aws.direct.fleet_calls import fleet_request
from clusterman.aws.direct.launch_setup import LaunchSetup, SetupError, read_setup
from clusterman.aws.direct.type_choice import chosen_types, patterns_to_load
from clusterman.aws.instance_types import TypeFacts
from clusterman.aws.session import AWS_ERRORS, ONCE, code_of, describe, is_denial, reading
from clusterman.core.discovery import DirectSpec
from clusterman.core.groups import Group
from clusterman.core.offerings import Launch, Offering
from clusterman.core.wording import count, some
from clusterman.operations.findings import Level, Result, Results, with_hint
from clusterman.wiring.adapters import Adapters

_SEE_DOCS = "see docs/direct-launch.md"
_TYPES_WAIT_SECONDS = 180
_CLUSTER_TAG = "kubernetes.io/cluster/"


def check_direct_groups(groups: tuple[Group, ...], pool: Adapters) -> Results:
    if not isinstance(pool.cloud, AwsCloud):
        return
    if any(group.direct and group.cannot_launch for group in groups):
        # The types are not kept between commands, so a second run would find them loading too.
        pool.cloud.catalogue.wait_for_types(_TYPES_WAIT_SECONDS)
        groups = pool.cloud.groups()
    specs = {each.direct.id: each.direct for each in pool.settings.aws.groups if each.direct}
    for group in (group for group in groups if group.direct):
        if (spec := specs.get(group.id)) is None:
            hint = "mark them stale with `clusterman manage`, to have them replaced"
            yield Level.WARN, f"{group.id} has instances, but is no longer in resource_groups", hint
            continue
        try:
            with reading(f"read the launch template and subnets of {spec.id}"):
                setup = read_setup(pool.session, spec)
        except SetupError as error:
            yield with_hint(Level.FAIL, f"{spec.id}: {error}", _SEE_DOCS)
            continue
        if group.cannot_launch:
            yield with_hint(Level.FAIL, group.cannot_launch, _SEE_DOCS)
        else:
            types, zones = count(len({each.type for each in group.offerings}), "instance type"), some(group.zones)
            yield Level.OK, f"{spec.id} can launch {types} in {zones}, from version {setup.version} of {setup.name}"
        loaded = group.offerings and pool.cloud.catalogue.has_loaded(patterns_to_load(spec))
        unmatched = _unmatched(spec, setup, pool.cloud.catalogue.types) if loaded else ()
        for problem in (*setup.problems, *unmatched, *_omissions(spec, setup, pool)):
            yield with_hint(Level.WARN, f"{spec.id}: {problem}", _SEE_DOCS)
        for offering in {each.market: each for each in reversed(group.offerings)}.values():
            yield _dry_run(spec, setup, offering, pool)


def _unmatched(spec: DirectSpec, setup: LaunchSetup, types: Mapping[str, TypeFacts]) -> Iterator[str]:
    def is_offered(pattern: str) -> bool:
        names = chosen_types(structs.replace(spec, instance_types=(pattern,)), types, setup.architecture)
        return any(types[name].zones & setup.subnets.keys() for name in names)

    if patterns := [pattern for pattern in spec.instance_types if not is_offered(pattern)]:
        yield (
            f"no {setup.architecture} type in its zones matches {some(patterns)}; "
            "check the spelling, the exclusions and the image's architecture"
        )


def _omissions(spec: DirectSpec, setup: LaunchSetup, pool: Adapters) -> Iterator[str]:
    if pool.settings.policy.max_capacity is None and not spec.limits:
        yield "nothing limits its size; set limits.cpus in the entry, or scaling_limits.max_capacity"
    if not pool.settings.mesos and not any(key.startswith(_CLUSTER_TAG) for key in (*setup.tags, *setup.hints)):
        yield f"its instances get no {_CLUSTER_TAG}NAME tag, which the cloud controller needs; add it to tags"


def _dry_run(spec: DirectSpec, setup: LaunchSetup, offering: Offering, pool: Adapters) -> Result:
    launch = Launch(token="doctor", group=spec.id, count=1, choices=(offering,))
    request = fleet_request(launch, pool.settings.pool, spec, setup)
    what = f"a dry run of CreateFleet for {offering.market} instances of {spec.id}"
    try:
        pool.session.client("ec2", ONCE).create_fleet(**request, DryRun=True)
    except AWS_ERRORS as error:
        if is_denial(error):
            hint = "to go live, add the OnlyForDirectLaunch statements of deploy/iam-policy.json"
            return Level.FAIL, f"AWS refuses {what} with {code_of(error)}", hint
        if code_of(error) != "DryRunOperation":
            return with_hint(Level.FAIL, f"{what} failed: {describe(error)}", "check the launch template")
    return Level.OK, f"AWS accepts {what}"
