"""How to reach and drain a Mesos pool."""

from pathlib import Path

from msgspec import Struct

from clusterman.config import schema
from clusterman.config.checking import Findings
from clusterman.config.locating import beside


class MesosSettings(Struct, frozen=True, kw_only=True):
    master: str
    secret_file: Path | None
    non_batch_prefixes: tuple[str, ...]
    notice_seconds: float
    maintenance_seconds: float


def mesos_of(
    service_file: Path, service: schema.ServiceFile, cluster: str, merged: schema.PoolFile, findings: Findings
) -> MesosSettings:
    master = service.clusters.get(cluster, schema.Cluster()).mesos_master_fqdn
    if not master:
        findings.error(str(service_file), f"clusters.{cluster}.mesos_master_fqdn", "is needed for a Mesos pool")
    secret, notice = service.mesos.mesos_agent_secret_path, service.drain_termination_timeout_seconds
    return MesosSettings(
        master=master or "",
        secret_file=beside(service_file, secret) if secret else None,
        non_batch_prefixes=tuple(merged.non_batch_framework_prefixes),
        notice_seconds=max(notice.asg, notice.sfr),
        maintenance_seconds=service.mesos_maintenance_timeout_seconds,
    )
