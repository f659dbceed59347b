"""The labels that we set on the nodes of a direct group. One launch template cannot give each offering its own."""

from typing import Final

from clusterman.core.groups import Group, Instance
from clusterman.core.nodes import Node
from clusterman.core.policy import Policy
from clusterman.core.selectors import Labels

# The kubelet and the cloud controller know these better than the catalogue does.
_KUBERNETES: Final = ("kubernetes.io/", "node.kubernetes.io/", "beta.kubernetes.io/")


class NodeLabels:
    def __init__(self, group: Group, policy: Policy) -> None:
        self._pool = {policy.node_label_key: policy.pool}
        self._by_type = {kind.name: kind.labels for kind in group.types}
        self._by_market = group.market_labels

    def to_set(self, instance: Instance, node: Node) -> Labels:
        """Those that the node lacks, or that borrowed user data has set wrongly."""
        market = self._by_market.get(instance.market, {}) if instance.market else {}
        wanted = {**self._pool, **self._by_type.get(instance.type, {}), **market}.items()
        return {
            key: value
            for key, value in wanted
            if node.labels.get(key) != value and not (key in node.labels and key.startswith(_KUBERNETES))
        }
