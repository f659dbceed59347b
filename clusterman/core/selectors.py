"""Label selectors, taints and tolerations, with Kubernetes' meanings."""

import re
from collections.abc import Iterable, Mapping
from typing import Final

from msgspec import Struct

Labels = Mapping[str, str]

HOSTNAME: Final = "kubernetes.io/hostname"
OS_LABELS: Final = ("kubernetes.io/os", "beta.kubernetes.io/os")
ZONE_ID_LABEL: Final = "topology.k8s.aws/zone-id"
ZONE_LABELS: Final = (
    "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/zone",
    "topology.ebs.csi.aws.com/zone",
)

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Struct, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, value: str | None) -> bool:
        operator = self.operator
        if operator == "In":
            return value in self.values
        if operator == "NotIn":
            return value not in self.values
        if operator == "Exists":
            return value is not None
        if operator == "DoesNotExist":
            return value is None
        if value is None or len(self.values) != 1 or not all(map(_INTEGER.fullmatch, (value, self.values[0]))):
            return False
        difference = int(value) - int(self.values[0])
        return (operator == "Gt" and difference > 0) or (operator == "Lt" and difference < 0)

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        return f"{self.key} {self.operator} {','.join(self.values)}".rstrip()


# Every requirement must hold, so the empty selector matches everything.
Selector = tuple[Requirement, ...]
NOTHING: Final[Selector] = (Requirement("", "In"),)


def selector_of(labels: Labels) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def matches(selector: Selector, labels: Labels) -> bool:
    for requirement in selector:  # noqa: SIM110 - a generator doubles the cost of the planner's hottest call
        if not requirement.holds(labels.get(requirement.key)):
            return False
    return True


class NodeTerm(Struct, frozen=True):
    """One alternative of a required node affinity."""

    labels: Selector = ()
    names: Selector = ()

    def admits(self, name: str, labels: Labels) -> bool:
        if not self.labels and not self.names:
            return False
        return matches(self.labels, labels) and all(requirement.holds(name) for requirement in self.names)

    def __str__(self) -> str:
        return " and ".join(map(str, self.labels + self.names)) or "an empty term"


NodeAffinity = tuple[NodeTerm, ...]


class Taint(Struct, frozen=True, order=True):
    key: str
    value: str = ""
    effect: str = "NoSchedule"

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value))
        )


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> Taint | None:
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not any(toleration.tolerates(taint) for toleration in tolerations):
            return taint
    return None
