"""Groups whose real nodes have turned out not to suit the pods that they were launched for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Final

from clusterman.core.matching import CLOCK_SLACK_SECONDS
from clusterman.core.resources import offered
from clusterman.core.selectors import ZONE_LABELS
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.rules import Rules
from clusterman.planner.pool.group_state import GroupState

_MOST_TYPES_TRIED: Final = 5


def launched_in_vain(
    group: GroupState, nodes: Sequence[Bin], zones: int, suitable_zones: Iterable[str], rules: Rules, pod_created: float
) -> bool:
    """Whether the group has launched in each zone or type since the pod appeared, and no such node suits it.

    `nodes` are the group's, newest first. `suitable_zones` are those where a new node is expected to suit the pod.
    """
    if group.cloud.direct:
        return False  # each node is chosen for its pods, and a wrong prediction is corrected by measuring it
    chances = max(zones, min(len(group.templates), _MOST_TYPES_TRIED))
    if len(nodes) < chances or nodes[chances - 1].created <= pod_created:
        return False
    batch_began = max(nodes[chances - 1].created - CLOCK_SLACK_SECONDS, pod_created)
    any_empty, tried = False, set[str]()
    for bin in nodes:
        if bin.created <= batch_began:
            break
        tried.add(bin.labels.get(ZONE_LABELS[0], ""))
        if bin.empty:
            any_empty = True
        elif not rules.barred(bin) and all(offered(bin.allocatable, name) >= n for name, n in rules.needs.requests):
            return False
    return any_empty and group.unfilled == 0 and not _has_zone_left(group.zone_counts, suitable_zones, tried)


def _has_zone_left(counts: Mapping[str, int], suitable_zones: Iterable[str], tried: set[str]) -> bool:
    """Whether the launches only filled emptier zones, and a zone that suits the pod is still to come."""
    if not tried <= counts.keys():
        return False
    # If a zone that was tried is now two ahead, the cloud has skipped the other zone, and may do so again.
    least = max(counts[zone] for zone in tried) - 1
    return any(zone not in tried and counts[zone] >= least for zone in suitable_zones)
