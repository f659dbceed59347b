"""Turning the ledger's new nodes in direct groups into requests."""

import hashlib
from collections import Counter

from clusterman.core.offerings import Launch
from clusterman.planner.ledger import Ledger


def launch_requests(ledger: Ledger) -> tuple[Launch, ...]:
    """Nodes with the same choices share one request. Its token depends on the decision alone, so decisions replay."""
    pool, requests = ledger.pool, []
    for (group, choices), count in Counter(ledger.launches).items():
        identity = (pool.policy.pool, group, pool.now, pool.groups[group].cloud.desired, count, choices)
        token = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
        requests.append(Launch(token=token, group=group, count=count, choices=choices))
    return tuple(requests)
