"""Converts between a pool's config keys and a Policy."""

from typing import Any

import msgspec

from clusterman.config import schema
from clusterman.config.disruption import disruption_keys_of, disruption_of, repair_keys_of, repair_of
from clusterman.config.recycling import recycling_keys_of, recycling_of
from clusterman.config.settings import SignalSettings
from clusterman.core.policy import ClusterLimits, ConsolidationPolicy, DrainMode, DrainPolicy, DriftPolicy, Policy
from clusterman.core.record import PoolId


def policy_of(pool: PoolId, merged: schema.PoolFile, service: schema.ServiceFile, signal: SignalSettings) -> Policy:
    sections = {**msgspec.structs.asdict(merged), **msgspec.structs.asdict(merged.autoscaling)}
    sections |= msgspec.structs.asdict(merged.scaling_limits)
    for each in signal.each:
        if each.kind == "pending_pods":
            sections |= each.parameters
    values: dict[str, Any] = {
        key: tuple(v) if isinstance(v, list) else v for key, v in sections.items() if key in Policy.__struct_fields__
    }
    draining = merged.draining
    retry = draining.redraining_delay_seconds
    values["draining"] = DrainPolicy(
        mode=DrainMode(draining.mode) if merged.draining_enabled else DrainMode.OFF,
        timeout_seconds=draining.draining_time_threshold_seconds,
        force_terminate=draining.force_terminate,
        retry_seconds=service.global_redraining_delay_seconds if retry is None else retry,
        backoff_seconds=draining.backoff_seconds,
        skip_nodes_with_local_storage=draining.skip_nodes_with_local_storage,
        skip_nodes_with_system_pods=draining.skip_nodes_with_system_pods,
        skip_nodes_with_custom_controller_pods=draining.skip_nodes_with_custom_controller_pods,
        deregistration_seconds=draining.deregistration_seconds,
        volume_detach_seconds=draining.volume_detach_seconds,
        daemonset_seconds=draining.daemonset_seconds,
    )
    values["consolidation"] = ConsolidationPolicy(**msgspec.structs.asdict(merged.consolidation))
    layers = (service.cluster_limits, service.clusters.get(pool.cluster, schema.Cluster()).cluster_limits)
    values["cluster_limits"] = ClusterLimits(
        **{key: most for layer in layers for key, most in msgspec.structs.asdict(layer).items() if most is not None}
    )
    values["repair"], values["disruption"] = repair_of(merged.repair), disruption_of(merged.disruption)
    values["drift"] = DriftPolicy(enabled=merged.drift.enabled)
    return Policy(pool=pool.pool, recycling=recycling_of(merged.node_migration), **values)


def pool_keys_of(policy: Policy) -> dict[str, Any]:
    """Returns the pool file keys that produce this policy."""
    values = {key: value for key, value in msgspec.structs.asdict(policy).items() if value is not None}

    def of(section: type[schema.Section]) -> dict[str, Any]:
        return {key: values[key] for key in section.__struct_fields__ if key in values}

    draining = policy.draining
    return of(schema.Layered) | {
        "autoscaling": of(schema.Autoscaling),
        "scaling_limits": of(schema.ScalingLimits),
        "autoscale_signal": {"parameters": [of(schema.PendingPodsParameters)]},
        "consolidation": msgspec.structs.asdict(policy.consolidation),
        "repair": repair_keys_of(policy.repair),
        "drift": msgspec.structs.asdict(policy.drift),
        "disruption": disruption_keys_of(policy.disruption),
        "node_migration": recycling_keys_of(policy.recycling),
        "draining_enabled": draining.mode is not DrainMode.OFF,
        "draining": {
            "mode": "wait" if draining.mode is DrainMode.WAIT else "evict",
            "force_terminate": draining.force_terminate,
            "draining_time_threshold_seconds": draining.timeout_seconds,
            "redraining_delay_seconds": draining.retry_seconds,
            "backoff_seconds": draining.backoff_seconds,
            "skip_nodes_with_local_storage": draining.skip_nodes_with_local_storage,
            "skip_nodes_with_system_pods": draining.skip_nodes_with_system_pods,
            "skip_nodes_with_custom_controller_pods": draining.skip_nodes_with_custom_controller_pods,
            "deregistration_seconds": draining.deregistration_seconds,
            "volume_detach_seconds": draining.volume_detach_seconds,
            "daemonset_seconds": draining.daemonset_seconds,
        },
    }
