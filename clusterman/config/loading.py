"""One pool's settings, from its files and flags."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

import msgspec

from clusterman.config import schema
from clusterman.config.checking import Findings
from clusterman.config.disruption import disruption_errors
from clusterman.config.layers import Layer, merge, origin_of, override_layer, read_layer
from clusterman.config.locating import beside, choices, find_pool_file, find_service_file, pool_directory
from clusterman.config.mesos import mesos_of
from clusterman.config.policies import policy_of, pool_keys_of
from clusterman.config.recycling import recycling_errors, recycling_warning
from clusterman.config.selectors import selectors_of
from clusterman.config.settings import (
    AlertSettings,
    AwsSettings,
    KubernetesSettings,
    QueueSettings,
    Settings,
    SimulationSettings,
)
from clusterman.config.signals import signals_of
from clusterman.config.storage import storage_of
from clusterman.core.policy import Policy
from clusterman.core.record import PoolId
from clusterman.errors import ConfigError

_UPTIME_CAP_SECONDS: Final = 900
_STANDARD_SAFE_TO_EVICT: Final = (schema.Layered().safe_to_evict_key, schema.Cluster().pod_safe_to_evict_annotation)


class BrokenPoolFile(ConfigError):
    """`remains` is good only for pausing the pool and for its alerts. It has no groups, and defaults for its limits."""

    def __init__(self, message: str, remains: Settings) -> None:
        super().__init__(message)
        self.remains = remains


def load_settings(
    service_file: Path | None,
    cluster: str,
    pool: str,
    scheduler: str | None = None,
    directory: Path | None = None,
    overrides: Sequence[str] = (),
) -> Settings:
    """`overrides` are like `autoscaling.setpoint=0.8`. Raises one ConfigError that lists every error."""
    load = functools.partial(_load, service_file, cluster, pool, scheduler, directory, overrides)
    try:
        return load(remains=False)
    except ConfigError as error:
        try:
            remains = load(remains=True)
        except ConfigError:
            raise error from None
        raise BrokenPoolFile(str(error), remains) from None


def _load(
    service_file: Path | None,
    cluster: str,
    pool: str,
    scheduler: str | None,
    directory: Path | None,
    overrides: Sequence[str],
    *,
    remains: bool,
) -> Settings:
    service_file, findings = find_service_file(service_file), Findings()
    layers = [read_layer(service_file, schema.ServiceFile, findings)]
    readable = bool(layers[0].values) or not findings.errors
    service = msgspec.convert(layers[0].values, schema.ServiceFile)
    if readable and cluster not in service.clusters:
        findings.error(
            str(service_file), "clusters", f"has no {cluster}; {choices(cluster, service.clusters, 'clusters')}"
        )
        findings.raise_errors()
    try:
        pools = pool_directory(service_file, service.cluster_config_directory, directory)
        pool_file = find_pool_file(pools, cluster, pool, scheduler)
    except ConfigError as error:
        findings.errors += [str(error)] if readable else []
        findings.raise_errors()
        raise
    earlier = len(findings.errors)
    layers.append(_remains_of(pool_file) if remains else read_layer(pool_file, schema.PoolFile, findings))
    groups_are_valid = not remains and not any(
        "resource_groups" in error or not layers[1].values for error in findings.errors[earlier:]
    )
    layers += [override_layer(text, findings) for text in overrides]

    identity = PoolId(cluster, pool, pool_file.suffix[1:])
    merged = msgspec.convert(merge(layers), schema.PoolFile)
    mesos = mesos_of(service_file, service, cluster, merged, findings) if identity.scheduler == "mesos" else None
    groups = selectors_of(merged, pool_file, findings) if groups_are_valid else ()
    signal, default_signal = signals_of(layers, identity, merged, findings)
    _check_limits(merged, layers, findings)
    storage = storage_of(service, merged, layers, findings)
    site = service.clusters.get(cluster, schema.Cluster())
    alerts = _alerts([*service.sensu_config, *site.sensu_config], merged, layers, Findings() if remains else findings)
    findings.raise_errors()

    markers = (merged.safe_to_evict_key, site.pod_safe_to_evict_annotation, *_STANDARD_SAFE_TO_EVICT)
    return Settings(
        pool=identity,
        policy=policy_of(identity, merged, service, signal or default_signal),
        period_seconds=merged.autoscale_signal.period_minutes * 60,
        signal=signal,
        default_signal=default_signal,
        aws=AwsSettings(
            region=site.aws_region or service.aws.region,
            endpoint_url=service.aws.endpoint_url,
            access_key_file=beside(service_file, service.aws.access_key_file) if service.aws.access_key_file else None,
            groups=groups,
            account=None
            if site.aws_account_number is None
            else str(site.aws_account_number).replace("-", "").zfill(12),
            on_demand_prices=merged.on_demand_prices,
        ),
        kubernetes=KubernetesSettings(
            kubeconfig=beside(service_file, site.kubeconfig_path) if site.kubeconfig_path else None,
            context=site.kube_context,
            namespace=site.namespace,
            safe_to_evict=tuple(dict.fromkeys(markers)),
            migrations=merged.node_migration.trigger.event,
        ),
        mesos=mesos,
        storage=storage,
        queues=QueueSettings(
            pool=merged.draining.interruption_queue_url,
            warning=site.warning_queue_url,
            drain=site.drain_queue_url,
            termination=site.termination_queue_url,
            spot_warnings=merged.draining.process_spot_warnings,
            hooks=tuple(merged.draining.lifecycle_hooks),
        ),
        batches=service.batches,
        alerts=alerts,
        files=(service_file, pool_file, *filter(None, [alerts.webhook_url_file])),
        warnings=_warnings(merged, findings),
    )


def _remains_of(pool_file: Path) -> Layer:
    """The valid keys that say where the pool's pause and alerts go, and how often it writes a record."""
    layer = read_layer(pool_file, schema.PoolFile, Findings())
    values = {key: value for key, value in layer.values.items() if key in ("storage", "alerts", "sensu_config")}
    if period := layer.values.get("autoscale_signal", {}).get("period_minutes"):
        values["autoscale_signal"] = {"period_minutes": period}
    return Layer(layer.origin, values)


def load_simulation(
    pool: PoolId,
    pool_file: Path | None,
    service_file: Path | None,
    overrides: Sequence[str] = (),
    base: Policy | None = None,
) -> SimulationSettings:
    """Needs no cluster or resource groups, and both files are optional. `base` replaces a missing pool file."""
    findings = Findings()
    files = ((service_file, schema.ServiceFile), (pool_file, schema.PoolFile))
    layers = [read_layer(path, kind, findings) if path else Layer("the defaults", {}) for path, kind in files]
    if base and not pool_file:
        layers[1] = Layer("the defaults", pool_keys_of(base))
    if base and not service_file:
        layers[0] = Layer("the defaults", {"cluster_limits": msgspec.structs.asdict(base.cluster_limits)})
    layers += [override_layer(text, findings) for text in overrides]
    merged = msgspec.convert(merge(layers), schema.PoolFile)
    signal, default_signal = signals_of(layers, pool, merged, findings)
    _check_limits(merged, layers, findings)
    findings.raise_errors()
    origin = Path(origin_of("simulation.groups", layers))
    return SimulationSettings(
        name=pool_file.stem if pool_file else "defaults",
        policy=policy_of(pool, merged, msgspec.convert(layers[0].values, schema.ServiceFile), signal or default_signal),
        period_seconds=merged.autoscale_signal.period_minutes * 60,
        signal=signal,
        default_signal=default_signal,
        safe_to_evict=tuple(dict.fromkeys((merged.safe_to_evict_key, *_STANDARD_SAFE_TO_EVICT))),
        groups=tuple(
            msgspec.structs.replace(group, spot_prices=group.spot_prices and str(beside(origin, group.spot_prices)))
            for group in merged.simulation.groups
        ),
        on_demand_prices=merged.on_demand_prices,
        warnings=_warnings(merged, findings),
    )


def _check_limits(merged: schema.PoolFile, layers: Sequence[Layer], findings: Findings) -> None:
    limits, key = merged.scaling_limits, "scaling_limits.min_capacity"
    if limits.max_capacity is not None and limits.min_capacity > limits.max_capacity:
        message = f"{limits.min_capacity} is above max_capacity ({limits.max_capacity}); lower one or raise the other"
        findings.error(origin_of(key, layers), key, message)
    for key, message in disruption_errors(merged.repair, merged.disruption):
        findings.error(origin_of(key.partition("[")[0], layers), key, message)
    if merged.draining.mode == "wait" and not merged.draining_enabled:
        findings.error(origin_of("draining.mode", layers), "draining.mode", "wait needs draining_enabled; remove one")
    for key, message in recycling_errors(merged.node_migration).items():
        findings.error(origin_of(key, layers), key, message)


def _alerts(
    sensu_entries: list[dict[str, Any]], merged: schema.PoolFile, layers: Sequence[Layer], findings: Findings
) -> AlertSettings:
    sensu: dict[str, Any] = {}
    for entry in (*sensu_entries, *merge(layers[1:]).get("sensu_config", ())):
        sensu |= entry
    origin = origin_of("sensu_config", layers)
    host, port = sensu.pop("sensu_host", None), str(sensu.pop("sensu_port", 3030))
    if not (port.isdecimal() and 0 < int(port) < 2**16):
        findings.error(origin, "sensu_config", f"sensu_port is {port:.20}; it must be a port number")
        host = None
    elif sensu and not host:
        findings.unused.setdefault(origin, []).append("sensu_config (it has no sensu_host)")

    url, path = merged.alerts.webhook_url, None
    if merged.alerts.webhook_url_file:
        key = "alerts.webhook_url_file"
        path = beside(Path(origin_of(key, layers)), merged.alerts.webhook_url_file)
        try:
            url = msgspec.convert(path.read_text("utf-8-sig").strip(), schema.Url)
        except (OSError, ValueError, msgspec.ValidationError):
            findings.error(
                origin_of(key, layers), key, f"{path} must be a readable file that holds one http or https URL"
            )
    return AlertSettings(
        webhook_url=url,
        webhook_url_file=path,
        sensu_address=(str(host), int(port)) if host else None,
        sensu_fields=sensu,
        on_max_capacity=merged.alert_on_max_capacity,
    )


def _warnings(merged: schema.PoolFile, findings: Findings) -> tuple[str, ...]:
    warnings = []
    if findings.unused:
        listed = "; ".join(f"{origin}: {', '.join(dict.fromkeys(keys))}" for origin, keys in findings.unused.items())
        warnings.append(f"these Clusterman keys have no effect here: {listed}")
    if merged.scaling_limits.min_node_scalein_uptime_seconds > _UPTIME_CAP_SECONDS:
        warnings.append(
            f"min_node_scalein_uptime_seconds is capped at {_UPTIME_CAP_SECONDS}, and only changes the order of "
            "removal; for a hard minimum, set scaling_limits.min_node_age_seconds"
        )
    return tuple(filter(None, [*warnings, recycling_warning(merged.node_migration)]))
