"""Where the running pods are, by namespace and labels. Every packing on the same nodes starts from it."""

from collections.abc import Sequence

from clusterman.core.matching import once_per_listing
from clusterman.core.nodes import Node
from clusterman.core.pods import Pod
from clusterman.planner.fit.indexes import ByLabels, LabelIndex

Places = dict[tuple[str, bool], int]  # how many pods, by node and by whether they are terminating


class Census:
    """Several threads may read it, so it never changes."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.examples = LabelIndex[Pod]()  # one pod for each set of labels
        self._places: dict[tuple[object, ...], Places] = {}
        places_of = ByLabels(self._add).of
        for node in nodes:
            states = (node.name, False), (node.name, True)
            for pod in node.pods:
                place, places = states[pod.terminating], places_of(pod)
                places[place] = places.get(place, 0) + 1

    def places_like(self, pod: Pod) -> Places | None:
        return self._places.get((pod.namespace, *pod.labels.items()))

    def _add(self, pod: Pod) -> Places:
        self.examples.add(pod, pod.namespace, pod.labels)
        return self._places.setdefault((pod.namespace, *pod.labels.items()), {})


census_of = once_per_listing(Census)
