"""A pool file's `resource_groups`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Final, Literal

import msgspec

from clusterman.config import schema
from clusterman.config.checking import Findings
from clusterman.config.direct import check_names, direct_spec
from clusterman.config.layers import read_layer
from clusterman.core.discovery import EKS_CLUSTER_TAG, GroupSelector

_REQUIRED_KEYS: Final[dict[Literal["asg", "sfr", "fleet"], str]] = {
    "asg": "exactly one of tag, tags, name and names",
    "sfr": "s3, or exactly one of tag, tags, id and ids",
    "fleet": "exactly one of tag, tags, id and ids",
}


def selectors_of(merged: schema.PoolFile, pool_file: Path, findings: Findings) -> tuple[GroupSelector, ...]:
    origin = str(pool_file)
    if not merged.resource_groups:
        findings.error(origin, "resource_groups", "is needed, as in `resource_groups: [{asg: {name: my-group}}]`")
    selectors = tuple(_selectors(merged, origin, findings))
    check_names(merged.resource_groups, origin, findings)
    # Clusterman's tag does not name the scheduler, so a Mesos pool and a Kubernetes pool with the same name
    # would terminate each other's nodes as orphans.
    other_file = pool_file.with_suffix(".kubernetes" if pool_file.suffix == ".mesos" else ".mesos")
    if other_file.exists():
        theirs = msgspec.convert(read_layer(other_file, schema.PoolFile, Findings()).values, schema.PoolFile)
        claims = {_claim(selector) for selector in _selectors(theirs, origin, Findings())}
        for selector in selectors:
            if _claim(selector) in claims and not selector.direct:  # a direct group's tags name the scheduler
                findings.error(
                    origin, "resource_groups", f"{other_file} claims the same groups by {selector}; change one"
                )
    return selectors


def _claim(selector: GroupSelector) -> tuple[str, str]:
    return selector.kind, str(selector)


def _selectors(pool: schema.PoolFile, origin: str, findings: Findings) -> Iterator[GroupSelector]:
    for position, entry in enumerate(pool.resource_groups):
        key, kinds = (
            f"resource_groups[{position}]",
            [kind for kind in _REQUIRED_KEYS if getattr(entry, kind) is not None],
        )
        if eks := entry.eks:
            if (eks.name and eks.names) or eks.names == []:
                findings.error(
                    origin, f"{key}.eks", "needs name, or a list in names, or neither for all of the cluster"
                )
            names = (eks.name,) if eks.name else tuple(eks.names or ())
            yield GroupSelector(tags={EKS_CLUSTER_TAG: eks.cluster}, priority=eks.priority, node_groups=names)
        if entry.ec2:
            spec = direct_spec(entry.ec2, origin, f"{key}.ec2", findings)
            yield GroupSelector(priority=entry.ec2.priority, kind="ec2", direct=spec)
        elif not (kinds or entry.eks):
            findings.error(origin, key, "needs asg, sfr, fleet, eks or ec2, as in `- asg: {name: my-group}`")
        for kind in kinds:
            groups = getattr(entry, kind)
            one, many = (groups.name, groups.names) if kind == "asg" else (groups.id, groups.ids)
            ways, s3 = sum(map(bool, (groups.tag, groups.tags, one, many))), getattr(groups, "s3", None)
            if ways > 1 or not (ways or s3):
                findings.error(origin, f"{key}.{kind}", f"needs {_REQUIRED_KEYS[kind]}")
            elif kind != "asg" and (bad := [name for name in (one, *many) if name and not name.startswith(f"{kind}-")]):
                findings.error(origin, f"{key}.{kind}", f"needs ids that begin with {kind}-, not {bad[0]}")
            elif ways:
                yield GroupSelector(groups.tag, groups.tags, (one,) if one else tuple(many), groups.priority, kind)
            if s3:
                yield GroupSelector(priority=groups.priority, kind=kind, s3=(s3.bucket, s3.prefix))
