"""An `ec2` entry of `resource_groups`. What only AWS can confirm is checked by the adapter and by `doctor`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from clusterman.config import schema
from clusterman.config.checking import Findings
from clusterman.core.discovery import DirectSpec
from clusterman.core.offerings import Market
from clusterman.core.quantities import amount_of
from clusterman.core.resources import AMD_GPU, CPU, MEMORY, NVIDIA_GPU

_VERSION: Final = re.compile(r"[1-9][0-9]{0,9}|\$Latest|\$Default")
_TEMPLATE: Final = re.compile(r"[-a-zA-Z0-9()./_]{3,128}")
_SUBNET: Final = re.compile(r"subnet-[0-9a-z]+")
_TYPE: Final = re.compile(r"[-a-z0-9*?]{1,30}\.[-a-z0-9*?]{1,30}|[-a-z0-9?]{0,30}\*[-a-z0-9*?]{0,30}")
_RESERVED_TAGS: Final = ("aws:", "clusterman:")
_MAX_TAGS: Final = 40  # EC2 allows 50, and clusterman adds five
_MAX_KEY_LENGTH: Final = 128
_MAX_VALUE_LENGTH: Final = 256

_Errors = Iterator[tuple[str, str]]  # the key inside the entry, and the message


def direct_spec(entry: schema.DirectGroup, origin: str, path: str, findings: Findings) -> DirectSpec:
    for key, message in (*_source_errors(entry), *_type_errors(entry), *_tag_errors(entry), *_limit_errors(entry)):
        findings.error(origin, f"{path}.{key}" if key else path, message)
    cpus, gpus = entry.limits.cpus, entry.limits.gpus
    limits = {CPU: cpus and cpus * 1000, MEMORY: _bytes(entry.limits.memory), NVIDIA_GPU: gpus, AMD_GPU: gpus}
    return DirectSpec(
        name=entry.name,
        launch_template=entry.launch_template,
        version=str(entry.launch_template_version or "$Default"),
        like_group=entry.like_group,
        subnets=tuple(dict.fromkeys(entry.subnets)),
        instance_types=tuple(dict.fromkeys(entry.instance_types)),
        excluded_types=tuple(dict.fromkeys(entry.exclude_instance_types)),
        markets=tuple(market for market in Market if market in entry.markets),
        tags=entry.tags,
        limits={name: amount for name, amount in limits.items() if amount is not None},
    )


def check_names(entries: Sequence[schema.ResourceGroup], origin: str, findings: Findings) -> None:
    for name, times in Counter(entry.ec2.name for entry in entries if entry.ec2).items():
        if times > 1:
            findings.error(origin, "resource_groups", f"{times} ec2 entries are named {name}; give each its own `name`")


def _source_errors(entry: schema.DirectGroup) -> _Errors:
    template, version = entry.launch_template, entry.launch_template_version
    if bool(template) == bool(entry.like_group):
        yield "", "needs exactly one of launch_template and like_group"
    elif template and not entry.subnets:
        yield "", "needs subnets, one for each zone, as in `subnets: [subnet-0a1b, subnet-2c3d]`"
    if template and not _TEMPLATE.fullmatch(template):
        hint = "put a version in launch_template_version"
        yield "launch_template", f"{template!r:.60} is not the name or id of a launch template; {hint}"
    if version is not None and not template:
        yield "launch_template_version", "needs launch_template; like_group uses the version that its group uses"
    elif version is not None and not _VERSION.fullmatch(str(version)):
        yield "launch_template_version", f"{version!r:.60} is not allowed; it must be a number, $Latest or $Default"
    for subnet in entry.subnets:
        if not _SUBNET.fullmatch(subnet):
            yield "subnets", f"{subnet!r:.60} is not a subnet id, such as subnet-0a1b"


def _type_errors(entry: schema.DirectGroup) -> _Errors:
    if not entry.instance_types:
        yield "instance_types", "is empty; name some types, or remove the line to use the default ones"
    for key in ("instance_types", "exclude_instance_types"):
        for pattern in getattr(entry, key):
            if not _TYPE.fullmatch(pattern):
                yield key, f"{pattern!r:.60} is not an instance type or a pattern; {_type_hint(pattern)}"


def _type_hint(pattern: str) -> str:
    if pattern.startswith(("!", "^")):
        return "list the types to leave out in exclude_instance_types"
    meant = pattern.strip().lower()
    for candidate in (meant, f"{meant}.*"):
        if _TYPE.fullmatch(candidate):
            return f"write {candidate}"
    return "write one in each item, as in [m6a.large, c6a.*]"


def _tag_errors(entry: schema.DirectGroup) -> _Errors:
    if len(entry.tags) > _MAX_TAGS:
        yield "tags", f"has {len(entry.tags)} tags; the most is {_MAX_TAGS}"
    for key, value in entry.tags.items():
        if key.lower().startswith(_RESERVED_TAGS) or key == "clusterman":
            yield "tags", f"{key!r:.60} is reserved for AWS or clusterman; remove it"
        elif not 0 < len(key) <= _MAX_KEY_LENGTH or len(value) > _MAX_VALUE_LENGTH:
            lengths = f"a key has 1 to {_MAX_KEY_LENGTH} characters, and a value up to {_MAX_VALUE_LENGTH}"
            yield "tags", f"{key!r:.60} is not allowed; {lengths}"


def _limit_errors(entry: schema.DirectGroup) -> _Errors:
    if (memory := entry.limits.memory) is not None and _bytes(memory) is None:
        yield "limits.memory", f"{memory!r} is not allowed; it must be a size with a unit, such as 4000Gi"


def _bytes(size: str | None) -> int | None:
    """A bare number is refused, because Kubernetes would read it as bytes and the other keys here as MB."""
    return amount_of(MEMORY, size) if size and re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?[MGT]i?", size) else None
