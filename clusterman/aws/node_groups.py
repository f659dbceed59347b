"""EKS managed node groups: what EKS adds to the nodes of their Auto Scaling groups, and whether it is updating them."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Final, NamedTuple

from botocore.exceptions import ClientError
from msgspec import structs

from clusterman.aws.descriptions import Description, tags_of
from clusterman.aws.reads import Reads
from clusterman.aws.session import ONCE, Session, code_of
from clusterman.core.discovery import EKS_CLUSTER_TAG, EKS_NODE_GROUP_TAG
from clusterman.core.groups import Group
from clusterman.core.selectors import OS_LABELS, Taint

_EKS: Final = "eks.amazonaws.com/"
_EFFECTS: Final = {"NO_SCHEDULE": "NoSchedule", "NO_EXECUTE": "NoExecute", "PREFER_NO_SCHEDULE": "PreferNoSchedule"}
_WINDOWS_BUILDS: Final = {"2019": "10.0.17763", "2022": "10.0.20348", "2025": "10.0.26100"}
_BUSY: Final = {"CREATING": "creating", "UPDATING": "updating", "DELETING": "deleting"}
# Each group takes one call. An update changes the Auto Scaling group, so an idle one is seldom read again.
_IDLE_SECONDS: Final = 600
_BUSY_SECONDS: Final = 30
_MOST_REREADS: Final = 3  # in one cycle


class _Read(NamedTuple):
    node_group: Mapping[str, Any]  # the last known description; empty if there is none
    state: object  # of the Auto Scaling group at the time
    time: float
    error: str | None = None


class NodeGroups:
    def __init__(self, session: Session, reads: Reads, elapsed: Callable[[], float]) -> None:
        self._session, self._reads, self._elapsed = session, reads, elapsed
        self._known: dict[tuple[str, str], _Read] = {}

    def load(self, descriptions: Sequence[Description], *, fresh: bool) -> None:
        """Reads the node groups that have changed, or all if `fresh`. A failure is no doubt; see `described`."""
        now, changed, old = self._elapsed(), {}, {}
        for description in descriptions:
            if (key := node_group_of(description)) is None:
                continue
            state, known = _state_of(description), self._known.get(key)
            if fresh or known is None or (known.state != state and not known.error):
                changed[key] = state
            elif now - known.time >= (_BUSY_SECONDS if _is_unsettled(known) else _IDLE_SECONDS):
                old[key] = state
        due = changed | {key: old[key] for key in sorted(old, key=lambda key: self._known[key].time)[:_MOST_REREADS]}
        before = dict(self._known)
        if due and (error := self._reads.doubt_after("describe the managed node groups", partial(self._read, due))):
            for key, state in due.items():
                if (known := self._known.get(key)) is before.get(key):
                    self._known[key] = _Read(known.node_group if known else {}, state, now, error)

    def described(self, group: Group, description: Description, *, spot: bool) -> Group:
        """Without EKS's own description, the Auto Scaling group still gives the name and the market."""
        if (key := node_group_of(description)) is None:
            return group
        name, known = key[1], self._known.get(key, _Read({}, None, 0))
        node_group, upgrading = known.node_group, None
        if known.error and any(instance.drift for instance in group.alive):
            upgrading = f"EKS may be updating node group {name}, which has old instances: {known.error}"
        elif not known.error and (activity := _BUSY.get(node_group.get("status", ""))):
            upgrading = f"EKS is {activity} node group {name}"
        labels = {f"{_EKS}nodegroup": name, f"{_EKS}capacityType": "SPOT" if spot else "ON_DEMAND"}
        labels |= {f"{_EKS}nodegroup-image": group.image} if group.image else {}
        taints = (Taint(t["key"], t.get("value", ""), _effect(t)) for t in node_group.get("taints", ()))
        deleting = node_group.get("status") == "DELETING"
        return structs.replace(
            group,
            managed_as=name,
            cloud_labels={**group.cloud_labels, **labels, **_labels_in(node_group)},
            taints=tuple(sorted({*group.taints, *taints})),
            upgrading=upgrading,
            cannot_shrink=group.cannot_shrink or upgrading,
            cannot_launch=group.cannot_launch or (f"node group {name} is being deleted" if deleting else None),
        )

    def error_of(self, name: str) -> str | None:
        """Returns why the last read of a node group failed."""
        return next((known.error for (_, each), known in list(self._known.items()) if each == name), None)

    def _read(self, states: Mapping[tuple[str, str], object]) -> None:
        for (cluster, name), state in states.items():
            try:
                reply = self._session.client("eks", ONCE).describe_nodegroup(clusterName=cluster, nodegroupName=name)
            except ClientError as error:
                if code_of(error) != "ResourceNotFoundException":
                    raise
                reply = {"nodegroup": {}}  # the tags were copied from another group, or have outlived this one
            self._known[cluster, name] = _Read(reply["nodegroup"], state, self._elapsed())


def node_group_of(description: Description) -> tuple[str, str] | None:
    """Returns the cluster and the name of the managed node group that an Auto Scaling group belongs to."""
    tags = tags_of(description)
    cluster, name = tags.get(EKS_CLUSTER_TAG), tags.get(EKS_NODE_GROUP_TAG)
    return (cluster, name) if cluster and name else None


def _state_of(description: Description) -> object:
    """An update begins by changing the launch template's version, and then raises both sizes."""
    return [description.get(key) for key in ("LaunchTemplate", "MixedInstancesPolicy", "MaxSize", "DesiredCapacity")]


def _is_unsettled(known: _Read) -> bool:
    return bool(known.error) or known.node_group.get("status") in _BUSY


def _effect(taint: Mapping[str, str]) -> str:
    return _EFFECTS.get(taint.get("effect", ""), "NoSchedule")


def _labels_in(node_group: Mapping[str, Any]) -> dict[str, str]:
    labels = dict(node_group.get("labels") or {})
    if market := node_group.get("capacityType"):
        labels[f"{_EKS}capacityType"] = market
    template = node_group.get("launchTemplate") or {}
    if template.get("id") and template.get("version"):
        labels[f"{_EKS}sourceLaunchTemplateId"] = template["id"]
        labels[f"{_EKS}sourceLaunchTemplateVersion"] = template["version"]
    if windows := re.match(r"WINDOWS_[A-Z]+_(\d+)", node_group.get("amiType", "")):
        labels |= dict.fromkeys(OS_LABELS, "windows")
        if build := _WINDOWS_BUILDS.get(windows[1]):
            labels["node.kubernetes.io/windows-build"] = build
    return labels
