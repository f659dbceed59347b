"""Matching many selectors with many pods, without trying every pair."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Final, Generic, TypeVar

from clusterman.core.pods import Pod
from clusterman.core.selectors import Labels, Selector

_T = TypeVar("_T")
_Table = dict[tuple[str | None, ...], list[_T]]

_MOST_COMBINATIONS: Final = 64


class ByLabels(Generic[_T]):
    """Computes a value once for all the pods that have the same namespace and labels."""

    def __init__(self, compute: Callable[[Pod], _T]) -> None:
        self._compute = compute
        self._by_content: dict[tuple[object, ...], _T] = {}
        # Replicas usually share one dict of labels, whose id is much cheaper to look up. The pod keeps that id taken.
        self._by_id: dict[int, tuple[Pod, _T]] = {}

    def of(self, pod: Pod) -> _T:
        known = self._by_id.get(id(pod.labels))
        if known is not None and known[0].namespace == pod.namespace:
            return known[1]
        content = (pod.namespace, *pod.labels.items())
        if content not in self._by_content:
            self._by_content[content] = self._compute(pod)
        known = self._by_id[id(pod.labels)] = pod, self._by_content[content]
        return known[1]


class SelectorIndex(Generic[_T]):
    """Finds, among many selectors, the few that could match one pod.

    A selector is filed under its namespace and all the values that it requires. One label is not enough:
    Helm gives unrelated workloads the same `component`.
    """

    def __init__(self) -> None:
        # By namespace (None for any), one key that a match must have (None if there is none), and the required keys.
        self._tables: dict[str | None, dict[str | None, dict[tuple[str, ...], _Table[_T]]]] = {}

    def add(self, item: _T, selector: Selector, namespaces: Iterable[str] | None) -> None:
        required: dict[str, set[str]] = {}
        for requirement in sorted(selector, key=lambda each: (len(each.values), each.key)):
            combinations = math.prod(map(len, required.values())) * len(requirement.values)
            if requirement.operator == "In" and (not required or combinations <= _MOST_COMBINATIONS):
                required.setdefault(requirement.key, set(requirement.values))
        keys, present = tuple(required), [each.key for each in selector if each.operator in ("In", "Exists")]
        for namespace in (None,) if namespaces is None else set(namespaces):
            by_key = self._tables.setdefault(namespace, {})
            key = min(present, key=lambda k: 0 if keys in (t := by_key.get(k, ())) else 1 + len(t), default=None)
            table = by_key.setdefault(key, {}).setdefault(keys, {})
            for values in itertools.product(*required.values()):
                table.setdefault(values, []).append(item)

    def candidates(self, namespace: str, labels: Labels) -> list[_T]:
        found: list[_T] = []
        for by_key in (self._tables.get(namespace), self._tables.get(None)):
            for key in (None, *labels) if by_key else ():
                if by_key and key in by_key:
                    for keys, table in by_key[key].items():
                        found += table.get(tuple(map(labels.get, keys)), ())
        return found


class LabelIndex(Generic[_T]):
    """Finds, among many sets of labels, the few that could match one selector: those with its rarest label."""

    def __init__(self) -> None:
        self._all: list[_T] = []
        self._by_namespace: dict[str, list[_T]] = {}
        self._by_key: dict[str, list[_T]] = {}
        self._by_label: dict[tuple[str, str], list[_T]] = {}

    def add(self, item: _T, namespace: str, labels: Labels) -> None:
        self._all.append(item)
        self._by_namespace.setdefault(namespace, []).append(item)
        for label in labels.items():
            self._by_key.setdefault(label[0], []).append(item)
            self._by_label.setdefault(label, []).append(item)

    def candidates(self, selector: Selector, namespaces: Iterable[str] | None) -> Iterable[_T]:
        options: list[list[Sequence[_T]]] = [[self._all]]
        if namespaces is not None:
            options.append([self._by_namespace.get(namespace, ()) for namespace in set(namespaces)])
        for requirement in selector:
            if requirement.operator == "In":
                options.append([self._by_label.get((requirement.key, value), ()) for value in set(requirement.values)])
            elif requirement.operator == "Exists":
                options.append([self._by_key.get(requirement.key, ())])
        return itertools.chain(*min(options, key=lambda lists: sum(map(len, lists))))
