"""Which pools would each buy a node for the same pending pod, if they decided alone."""

from collections.abc import Iterable, Iterator

from clusterman.core.nodes import Cluster
from clusterman.core.policy import Policy
from clusterman.core.selectors import Taint
from clusterman.planner.pool.members import is_lasting
from clusterman.planner.pool.state import PoolState


def overlap(one: PoolState, other: PoolState) -> bool:
    """Whether both claim a pod that has no selector. Pools with different taints are taken to be for different pods."""
    claims = one.policy.claim_unlabelled_pods, other.policy.claim_unlabelled_pods
    # With two keys, a pod that names one pool has no label for the other.
    both_claim = all(claims) if one.policy.pool_label_key == other.policy.pool_label_key else any(claims)
    return both_claim and not set(_taints_of_new_nodes(one)).isdisjoint(_taints_of_new_nodes(other))


def overlapping_labels(pool: PoolState, cluster: Cluster) -> set[str]:
    """The other pools that the nodes' labels name, and that overlap with this one if they have the default settings."""
    policy, own = pool.policy, set(_taints_of_new_nodes(pool))
    if not policy.claim_unlabelled_pods:
        return set()
    members = {member.name for member in pool.members()}
    return {
        name
        for node in cluster.nodes
        if (name := node.labels.get(policy.node_label_key, policy.pool)) != policy.pool
        and node.name not in members
        and _barring(node.taints, policy) in own
    }


def _taints_of_new_nodes(pool: PoolState) -> Iterator[frozenset[Taint]]:
    for group in pool.groups.values():
        if not group.cloud.stale:
            yield from (_barring(template.taints, pool.policy) for template in group.templates)


def _barring(taints: Iterable[Taint], policy: Policy) -> frozenset[Taint]:
    return frozenset(taint for taint in taints if taint.effect != "PreferNoSchedule" and is_lasting(taint, policy))
