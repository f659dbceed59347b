import hashlib
import re

from clusterman.core.record import PoolId

_LONGEST = 52


def object_name(pool: PoolId) -> str:
    """The name of a pool's Lease and ConfigMap. The Helm chart works it out in the same way."""
    plain = f"clusterman-{pool.cluster}-{pool.pool}"
    safe = re.sub("[^a-z0-9]+", "-", plain.lower())[:_LONGEST].rstrip("-")
    return safe if safe == plain else f"{safe}-{hashlib.sha256(plain.encode()).hexdigest()[:8]}"
