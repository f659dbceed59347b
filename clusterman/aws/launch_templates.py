"""Reads launch templates and launch configurations."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

from botocore.exceptions import ClientError
from msgspec import Struct, structs

from clusterman.aws.ec2 import batches, ec2_items, template_version
from clusterman.aws.session import Session, code_of

_PARAMETER: Final = "resolve:ssm:"
_MAX_CONFIGURATIONS: Final = 50
# With more templates than this, it is cheaper to list the latest and default versions of the whole account.
_FEW_TEMPLATES: Final = 3
_MAX_LISTED_VERSIONS: Final = 1000


class LaunchSource(NamedTuple):
    """A version of a launch template, or a launch configuration."""

    key: str  # the API's name for the identifier
    name: str
    version: str = ""


class LaunchSettings(Struct, frozen=True):
    """What a launch template or launch configuration launches. A field is empty if that is not known."""

    type: str | None = None
    spot: bool = False
    image: str = ""  # an id, also where the template names a parameter
    template: str = ""  # as in Instance
    efa_interfaces: int | None = None  # None if it lists no network interfaces
    follows_parameter: bool = False


def launch_source(template: Mapping[str, str] | None, configuration: str | None = None) -> LaunchSource | None:
    if template:
        key = "LaunchTemplateId" if "LaunchTemplateId" in template else "LaunchTemplateName"
        return LaunchSource(key, template[key], template.get("Version") or "$Default")
    return LaunchSource("LaunchConfigurationName", configuration) if configuration else None


def read_launch_settings(
    session: Session, sources: Sequence[LaunchSource]
) -> Iterator[tuple[LaunchSource, LaunchSettings]]:
    """Raises botocore's errors."""
    for batch in batches([source.name for source in sources if not source.version], _MAX_CONFIGURATIONS):
        reply = session.client("autoscaling").describe_launch_configurations(LaunchConfigurationNames=batch)
        for entry in reply["LaunchConfigurations"]:
            name = entry["LaunchConfigurationName"]
            yield LaunchSource("LaunchConfigurationName", name), _to_settings(entry, name)
    templates = [source for source in sources if source.version]
    listed: dict[LaunchSource, LaunchSettings] = {}
    if len(templates) > _FEW_TEMPLATES:
        with contextlib.suppress(ClientError):  # they are then read one by one
            listed = dict(_list_versions(session))
    for source in templates:
        settings = listed.get(source) or _read_version(session, source)
        if settings.follows_parameter:
            # This needs ssm:GetParameters. Without it, only the image is unknown.
            with contextlib.suppress(ClientError):
                resolved = _read_version(session, source, ResolveAlias=True)
                settings = structs.replace(resolved, follows_parameter=True) if resolved.image else settings
        yield source, settings


def _list_versions(session: Session) -> Iterator[tuple[LaunchSource, LaunchSettings]]:
    for alias in ("$Latest", "$Default"):
        limits = {"PageSize": 200, "MaxItems": _MAX_LISTED_VERSIONS}
        for entry in _versions(session, Versions=[alias], PaginationConfig=limits):
            for key in ("LaunchTemplateId", "LaunchTemplateName"):
                for version in (alias, str(entry["VersionNumber"])):
                    yield LaunchSource(key, entry[key], version), _settings_in(entry)


def _read_version(session: Session, source: LaunchSource, **more: bool) -> LaunchSettings:
    try:
        for entry in _versions(session, **{source.key: source.name}, Versions=[source.version], **more):
            return _settings_in(entry)
    except ClientError as error:
        if "NotFound" not in code_of(error):  # a deleted template is an answer, and not a failed read
            raise
    return LaunchSettings()


def _versions(session: Session, **arguments: Any) -> Iterator[Any]:
    return ec2_items(session, "describe_launch_template_versions", "LaunchTemplateVersions[]", **arguments)


def _settings_in(version: Mapping[str, Any]) -> LaunchSettings:
    template = template_version(version.get("LaunchTemplateId"), version.get("VersionNumber"))
    return _to_settings(version["LaunchTemplateData"], template)


def _to_settings(data: Mapping[str, Any], template: str) -> LaunchSettings:
    image, interfaces = data.get("ImageId", ""), data.get("NetworkInterfaces")
    return LaunchSettings(
        type=data.get("InstanceType") or None,
        spot=bool(data.get("SpotPrice")) or data.get("InstanceMarketOptions", {}).get("MarketType") == "spot",
        image=image if image.startswith("ami-") else "",
        template=template,
        efa_interfaces=sum(i.get("InterfaceType", "").startswith("efa") for i in interfaces) if interfaces else None,
        follows_parameter=image.startswith(_PARAMETER),
    )
