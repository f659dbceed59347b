"""How to reach and drain a Mesos pool."""

import re
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from msgspec import Struct

from clusterman.config import schema
from clusterman.config.checking import Findings
from clusterman.config.locating import beside

_PORT: Final = 5050


class MesosSettings(Struct, frozen=True, kw_only=True):
    master: str  # a URL
    pool_label: str
    secret_file: Path | None
    non_batch_prefixes: tuple[str, ...]
    notice_seconds: float
    maintenance_seconds: float  # the length of a window


def mesos_of(
    service_file: Path, service: schema.ServiceFile, cluster: str, merged: schema.PoolFile, findings: Findings
) -> MesosSettings:
    master = service.clusters.get(cluster, schema.Cluster()).mesos_master_fqdn
    if not (url := _url_of(master or "")):
        # The value is not quoted, since it may hold a password.
        problem = (
            "must be a host, host:port or an http(s) URL, with no password" if master else "is needed for a Mesos pool"
        )
        findings.error(str(service_file), f"clusters.{cluster}.mesos_master_fqdn", problem)
    secret, notice = service.mesos.mesos_agent_secret_path, service.drain_termination_timeout_seconds
    return MesosSettings(
        master=url or "",
        pool_label=merged.node_label_key,
        secret_file=beside(service_file, secret) if secret else None,
        non_batch_prefixes=tuple(merged.non_batch_framework_prefixes),
        notice_seconds=max(notice.asg, notice.sfr),
        # Frameworks use a machine again when its window ends, so the window must last as long as the drain.
        maintenance_seconds=max(
            service.mesos_maintenance_timeout_seconds, merged.draining.draining_time_threshold_seconds
        ),
    )


def _url_of(master: str) -> str | None:
    bare = "://" not in master
    try:
        url = urlsplit(f"http://{master}" if bare else master)
        port = url.port
    except ValueError:
        return None
    if url.scheme not in ("http", "https") or not url.hostname or port == 0 or re.search(r"[\s@?#]", master):
        return None
    return f"{url.scheme}://{url.netloc.lower()}{f':{_PORT}' if bare and not port else ''}{url.path.rstrip('/')}"
