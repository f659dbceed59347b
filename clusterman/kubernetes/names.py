import hashlib
import re
from collections.abc import Collection

from clusterman.core.record import PoolId

_MAX_LENGTH = 52


def object_name(pool: PoolId) -> str:
    """Returns the name of a pool's Lease and ConfigMap. The Helm chart computes it in the same way."""
    plain = f"clusterman-{pool.cluster}-{pool.pool}"
    safe = re.sub("[^a-z0-9]+", "-", plain.lower())[:_MAX_LENGTH].rstrip("-")
    return safe if safe == plain else f"{safe}-{hashlib.sha256(plain.encode()).hexdigest()[:8]}"


def process_lease_name(cluster: str, pools: Collection[str] | None) -> str:
    """Returns the name of the Lease of a process that runs these pools, or all pools."""
    return object_name(PoolId(cluster, "all pools" if pools is None else ", ".join(sorted(pools))))
