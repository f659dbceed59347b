"""Writes a first config from a cluster's nodes and Auto Scaling groups, for `init`."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from kubernetes.config import list_kube_config_contexts
from msgspec import Struct

from clusterman.aws.auto_scaling import describe_groups
from clusterman.aws.descriptions import Description, tags_of
from clusterman.aws.session import Session
from clusterman.config.json_schema import FILES, json_schema
from clusterman.config.locating import choices
from clusterman.core.nodes import Node
from clusterman.core.policy import Policy
from clusterman.core.selectors import ZONE_LABELS
from clusterman.core.wording import count, some
from clusterman.errors import ConfigError, ObservationError
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.credentials import Credentials, current_context
from clusterman.kubernetes.scheduler import KubernetesScheduler
from clusterman.planner.pool import inference

_CLUSTER_TAG = "kubernetes.io/cluster/"
_REGION = re.compile(r"[a-z]{2}(-[a-z]+)+-\d+")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,99}")


class Site(Struct, frozen=True):
    cluster: str | None
    kubeconfig: Path | None
    context: str | None
    region: str | None
    endpoint_url: str | None


class FirstConfig(Struct, frozen=True, kw_only=True):
    cluster: str
    files: list[Path]
    groups_by_pool: dict[str, list[str]]
    largest_pool: str
    unmanaged_nodes: int  # those in no worker group


def write_first_config(directory: Path, site: Site, *, force: bool) -> FirstConfig:
    if site.cluster is not None and not _NAME.fullmatch(site.cluster):
        raise ConfigError("--cluster: it names a folder, so use letters, digits, dots and dashes, as in prod")
    nodes = _nodes(site)
    region = site.region or _region_of(nodes)
    if region is None:
        raise ConfigError("no node's labels name an AWS region; pass --aws-region")
    by_instance = {node.instance_id: node for node in nodes}
    everything = describe_groups(Session(region, site.endpoint_url))

    def nodes_of(group: Description) -> list[Node]:
        return [by_instance[i["InstanceId"]] for i in group.get("Instances", ()) if i["InstanceId"] in by_instance]

    # An empty group has no node to identify it, so match it by the cluster tag of the other groups.
    clusters = sorted({name for group in everything if nodes_of(group) for name in _clusters_in(group)})
    groups = [
        group
        for group in everything
        if (nodes_of(group) or (not group.get("Instances") and set(_clusters_in(group)) & set(clusters)))
        and all(map(inference.is_worker, nodes_of(group)))
    ]
    if not groups:
        raise ObservationError(
            f"none of the {count(len(everything), 'Auto Scaling group')} in {region} runs any of the cluster's "
            f"{count(len(nodes), 'node')} as a worker; check --context, --aws-region and the AWS account"
        )
    pools: dict[str, list[Description]] = {}
    for group in sorted(groups, key=lambda group: group["AutoScalingGroupName"]):
        pool = inference.pool_of(group["AutoScalingGroupName"], nodes_of(group), Policy())
        pools.setdefault(_file_name(pool), []).append(group)

    cluster = site.cluster or _file_name(clusters[0] if clusters else "default")
    files = {directory / f"{name}.schema.json": json.dumps(json_schema(name), indent=2) for name in FILES}
    files[directory / "clusterman.yaml"] = _yaml("service.schema.json", _service(cluster, region, site))
    for pool, members in pools.items():
        files[directory / cluster / f"{pool}.kubernetes"] = _yaml("../pool.schema.json", _pool(members))
    _write(files, force)
    return FirstConfig(
        cluster=cluster,
        files=list(files),
        groups_by_pool={pool: [group["AutoScalingGroupName"] for group in members] for pool, members in pools.items()},
        largest_pool=max(pools, key=lambda pool: sum(len(nodes_of(group)) for group in pools[pool])),
        unmanaged_nodes=len(nodes) - sum(len(nodes_of(group)) for group in groups),
    )


def _nodes(site: Site) -> Sequence[Node]:
    try:
        return KubernetesScheduler(Api(Credentials(site.kubeconfig, site.context))).nodes()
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


def _clusters_in(group: Description) -> list[str]:
    return [key.removeprefix(_CLUSTER_TAG) for key in tags_of(group) if key.startswith(_CLUSTER_TAG)]


def _file_name(text: str) -> str:
    return text if _NAME.fullmatch(text) else re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:100] or "unnamed"


def _service(cluster: str, region: str, site: Site) -> dict[str, Any]:
    # The context is pinned, so that `kubectl config use-context` cannot point the pool at another cluster.
    given = {
        "aws_region": region,
        "kubeconfig_path": site.kubeconfig and str(site.kubeconfig.absolute()),
        "kube_context": site.context or current_context(site.kubeconfig),
    }
    aws = {"aws": {"endpoint_url": site.endpoint_url}} if site.endpoint_url else {}
    return {"cluster_config_directory": ".", "clusters": {cluster: {k: v for k, v in given.items() if v}}, **aws}


def _pool(groups: Sequence[Description]) -> dict[str, Any]:
    policy = Policy()
    return {
        "resource_groups": [{"asg": {"name": group["AutoScalingGroupName"]}} for group in groups],
        "scaling_limits": {
            "min_capacity": sum(group["MinSize"] for group in groups),
            "max_capacity": sum(group["MaxSize"] for group in groups),
            "max_weight_to_remove": policy.max_weight_to_remove,
            "max_tasks_to_kill": inference.STARTER_TASKS_TO_KILL,
        },
        "autoscaling": {
            "setpoint": policy.setpoint,
            "target_capacity_margin": policy.target_capacity_margin,
            "scale_down_delay_seconds": 600,
        },
    }


def _yaml(schema: str, document: dict[str, Any]) -> str:
    return f"# yaml-language-server: $schema={schema}\n{yaml.safe_dump(document, sort_keys=False)}"


def _write(files: dict[Path, str], force: bool) -> None:
    if existing := [str(path) for path in files if path.exists() and path.suffix != ".json" and not force]:
        raise ConfigError(f"{some(existing)} would be overwritten; name another folder, or pass --force")
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"{error.filename}: cannot be written: {error.strerror}") from None
