"""The stages of a drain besides its evictions. Each is recorded on the node, so that its wait survives a restart."""

from enum import StrEnum
from typing import Final

from msgspec import Struct

from clusterman.core.pods import Pod
from clusterman.core.selectors import Selector, matches

EXCLUSION_LABEL: Final = "node.kubernetes.io/exclude-from-external-load-balancers"


class DrainStage(StrEnum):
    DEREGISTERING = "deregistering"  # the node is excluded from load balancers
    DETACHING = "detaching"
    STOPPING_DAEMONS = "stopping-daemons"
    DEADLINE = "deadline"  # not a stage: its time is when the cloud takes the instance


class LoadBalancers(Struct, frozen=True):
    may_exist: bool = False
    # The namespace and selector of each Service that gets traffic only through the nodes that run its pods.
    local: tuple[tuple[str, Selector], ...] = ()

    def reaches_only_through_its_node(self, pod: Pod) -> bool:
        return any(namespace == pod.namespace and matches(selector, pod.labels) for namespace, selector in self.local)
