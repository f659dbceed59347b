"""Writes a first config from a cluster's nodes and Auto Scaling groups, for `init`."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from kubernetes.config import list_kube_config_contexts
from msgspec import Struct

from clusterman.aws.auto_scaling import describe_groups
from clusterman.aws.cloud import AwsCloud
from clusterman.aws.descriptions import NODE_TEMPLATE
from clusterman.aws.session import Session
from clusterman.config.json_schema import FILES, json_schema
from clusterman.config.locating import choices
from clusterman.core.discovery import GroupSelector
from clusterman.core.groups import Group
from clusterman.core.nodes import Cluster, Node
from clusterman.core.policy import Policy
from clusterman.core.record import PoolId
from clusterman.core.selectors import ZONE_LABELS
from clusterman.core.wording import count, some
from clusterman.errors import ConfigError, ObservationError
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.cluster_autoscaler import ClusterAutoscaler
from clusterman.kubernetes.credentials import Credentials, current_context
from clusterman.kubernetes.scheduler import KubernetesScheduler
from clusterman.operations.first_config.adoption import NAME, Adoption, adopt, file_name, form_pools
from clusterman.operations.first_config.direct_entries import direct_entries
from clusterman.operations.first_config.flags import Setting, Translation, translate
from clusterman.operations.first_config.pool_file import Aim, Inherited, PoolFile, pool_file
from clusterman.operations.first_config.predecessor import find_predecessor, names_groups, priorities_of, static_limits

_REGION = re.compile(r"[a-z]{2}(-[a-z]+)+-\d+")


class Site(Struct, frozen=True):
    cluster: str | None
    kubeconfig: Path | None
    context: str | None
    region: str | None
    endpoint_url: str | None


class Wishes(Struct, frozen=True, kw_only=True):
    force: bool = False
    all_groups: bool = False
    autoscaler: str | None = None  # NAMESPACE/NAME
    setpoint: float | None = None
    consolidates: bool = False
    other_types: bool = False


class FirstConfig(Struct, frozen=True, kw_only=True):
    cluster: str
    files: list[Path]
    pools: dict[str, PoolFile]
    left: dict[str, str]  # groups, each with the reason
    unmanaged_nodes: int
    autoscaler: str | None  # its Deployment
    flags: Translation | None  # None if nothing shows that the cluster uses Cluster Autoscaler
    warnings: list[str]
    consolidates: bool


def write_first_config(directory: Path, site: Site, wishes: Wishes) -> FirstConfig:
    if site.cluster is not None and not NAME.fullmatch(site.cluster):
        raise ConfigError("--cluster: it names a folder, so use letters, digits, dots and dashes, as in prod")
    if wishes.setpoint is not None and not 0.01 <= wishes.setpoint <= 1:
        raise ConfigError(
            f"--setpoint: {wishes.setpoint:g} is not allowed; write a fraction from 0.01 to 1, such as 0.85"
        )
    api = Api(Credentials(site.kubeconfig, site.context))
    cluster = _read_cluster(api, site)
    region = site.region or _region_of(cluster.nodes)
    if region is None:
        raise ConfigError("no node's labels name an AWS region; pass --aws-region")
    warnings = list(cluster.doubts)
    autoscaler, session = find_predecessor(api, wishes.autoscaler, warnings), Session(region, site.endpoint_url)
    everything = describe_groups(session)
    adoption = adopt(everything, cluster.nodes, autoscaler, everything=wishes.all_groups)
    if not adoption.taken:
        raise ObservationError(_nothing_to_scale(adoption, len(everything), region, len(cluster.nodes)))

    name = site.cluster or file_name(adoption.clusters[0] if adoption.clusters else "default")
    names = tuple(each.name for each in adoption.taken)
    cloud = AwsCloud(session, PoolId(name, "default"), [GroupSelector(names=names)], {}, wait_seconds=0)
    groups = {group.id: group for group in cloud.groups()}
    if missing := [each for each in names if each not in groups]:
        raise ObservationError(f"{some(missing)} disappeared while init ran; run it again")
    flags = translate(autoscaler.flags if autoscaler else {}) if autoscaler or adoption.by_tag else None
    inherited = Inherited(
        flags.settings if flags else {},
        priorities_of(api, autoscaler, names, warnings) if autoscaler else {},
        static_limits(autoscaler) if autoscaler else {},
    )
    policy = Policy(startup_taints=tuple(inherited.settings.get("startup_taints", Setting(())).value))
    members = form_pools(adoption.taken, groups, policy)
    pools = {}
    for pool, found in members.items():
        entries = list(direct_entries(found, groups, inherited.priorities, policy)) if wishes.other_types else []
        aim = Aim(wishes.setpoint, wishes.consolidates, entries)
        pools[pool] = pool_file([groups[each.name] for each in found], cluster, inherited, len(members), aim)

    files = {directory / f"{kind}.schema.json": json.dumps(json_schema(kind), indent=2) for kind in FILES}
    service = yaml.safe_dump(_service(name, region, site), sort_keys=False)
    files[directory / "clusterman.yaml"] = _with_schema("service.schema.json", service)
    for pool, file in pools.items():
        files[directory / name / f"{pool}.kubernetes"] = _with_schema("../pool.schema.json", file.text)
    _write(files, wishes.force)
    if others := sorted(path.name for path in (directory / name).glob("*.kubernetes") if path not in files):
        warnings.append(f"{directory / name} also has {some(others)}, which --all-pools would run too")
    return FirstConfig(
        cluster=name,
        files=list(files),
        pools=pools,
        left=adoption.left,
        unmanaged_nodes=len(cluster.nodes) - sum(pool.nodes for pool in pools.values()),
        autoscaler=autoscaler.key if autoscaler else None,
        flags=flags,
        consolidates=wishes.consolidates,
        warnings=[*warnings, *_gaps(adoption, groups, autoscaler)],
    )


def _nothing_to_scale(adoption: Adoption, groups: int, region: str, nodes: int) -> str:
    if adoption.left:
        causes = some([f"{name} ({cause})" for name, cause in adoption.left.items()])
        return f"every group of the cluster is left alone: {causes}; pass --all-groups to take all that run workers"
    return (
        f"none of the {count(groups, 'Auto Scaling group')} in {region} runs any of the cluster's "
        f"{count(nodes, 'node')} as a worker; check --context, --aws-region and the AWS account"
    )


def _gaps(adoption: Adoption, groups: Mapping[str, Group], autoscaler: ClusterAutoscaler | None) -> Iterator[str]:
    yield from dict.fromkeys(group.doubt for group in groups.values() if group.doubt)
    if autoscaler and not names_groups(autoscaler):
        yield f"the flags of {autoscaler.key} do not show which groups it scales, so check the groups above"
    options = f"{NODE_TEMPLATE}autoscaling-options/"
    if names := [each.name for each in adoption.taken if any(key.startswith(options) for key in each.tags)]:
        yield f"the {options} tags of {some(names)} are not carried over; give such a group a pool file of its own"
    empty = (groups[each.name] for each in adoption.taken if not each.nodes)
    if names := [group.id for group in empty if not (group.labels or group.taints or group.managed_as)]:
        yield (
            f"nothing shows the labels and taints of the empty {some(names)}; "
            f"if the nodes get any, add {NODE_TEMPLATE} tags and run init again"
        )


def _read_cluster(api: Api, site: Site) -> Cluster:
    try:
        return KubernetesScheduler(api).cluster()
    except ConfigError as error:
        if site.context and (known := _contexts(site.kubeconfig)) and site.context not in known:
            raise ConfigError(
                f"--context: there is no {site.context}; {choices(site.context, known, 'contexts')}"
            ) from None
        # Replace the hint: it names a key in the file that we have not written yet.
        raise ConfigError(f"{str(error).rpartition('; ')[0]}; check --kubeconfig or $KUBECONFIG") from None


def _contexts(kubeconfig: Path | None) -> list[str]:
    try:
        listed = list_kube_config_contexts(str(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG"))[0]
    except Exception:  # the loader does not wrap YAML and file errors
        return []
    return [context["name"] for context in listed]


def _region_of(nodes: Sequence[Node]) -> str | None:
    zones = (node.labels.get(label, "") for node in nodes for label in ZONE_LABELS)
    found = next((match[0] for zone in zones if (match := _REGION.match(zone))), None)
    return found or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")


def _service(cluster: str, region: str, site: Site) -> dict[str, Any]:
    # The context is pinned, so that `kubectl config use-context` cannot point the pool at another cluster.
    given = {
        "aws_region": region,
        "kubeconfig_path": site.kubeconfig and str(site.kubeconfig.absolute()),
        "kube_context": site.context or current_context(site.kubeconfig),
    }
    aws = {"aws": {"endpoint_url": site.endpoint_url}} if site.endpoint_url else {}
    return {"cluster_config_directory": ".", "clusters": {cluster: {k: v for k, v in given.items() if v}}, **aws}


def _with_schema(schema: str, text: str) -> str:
    return f"# yaml-language-server: $schema={schema}\n{text}"


def _write(files: dict[Path, str], force: bool) -> None:
    if existing := [str(path) for path in files if path.exists() and path.suffix != ".json" and not force]:
        raise ConfigError(f"{some(existing)} would be overwritten; name another folder, or pass --force")
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"{error.filename}: cannot be written: {error.strerror}") from None
