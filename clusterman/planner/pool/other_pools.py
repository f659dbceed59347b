"""The other pools' part in one pool's demand."""

from collections.abc import Sequence
from typing import Final

from msgspec import structs

from clusterman.core.neighbours import Refused
from clusterman.core.plan import PendingPods, PoolReason, Reason
from clusterman.core.pods import Pod
from clusterman.core.reasons import ReasonCode
from clusterman.core.snapshot import Snapshot
from clusterman.core.wording import some
from clusterman.planner.fit.packing import PackingState

Report = tuple[PendingPods, Sequence[Pod]]

_OPENINGS: Final[dict[str, str]] = {
    ReasonCode.POD_UNFIT: "no pool can run it",
    ReasonCode.POD_BLOCKED: "no pool can grow for it now",
    ReasonCode.POD_NEEDS_NODE: "needs a new node, and when last asked no pool could launch one",
}
_UNCLAIMED: Final = PendingPods(0, (), (), Reason(ReasonCode.POD_UNFIT, ""))
_MOST_NAMES: Final = 20
_MOST_EXPLAINED: Final = 20  # each of these reports has a reason for every pool, and a record's size is limited


def count_expected(state: PackingState, snapshot: Snapshot) -> None:
    """Lets spreads and affinities see the pending pods that other pools have found places for."""
    if snapshot.neighbours and snapshot.neighbours.expected:
        joined = {node.name: node for node in snapshot.cluster.nodes}
        for site in snapshot.neighbours.expected:
            if site.name not in joined:
                state.topology.add_site(site)
                continue
            for pod in site.pods:
                state.topology.place(pod, joined[site.name])


def with_every_reason(reports: Sequence[Report], refused: Sequence[Refused], pending: Sequence[Pod]) -> list[Report]:
    """Gives each pool's reason for the pods that none takes, and adds those that this pool does not even claim."""
    reasons = {uid: each.reasons for each in refused for uid in each.pods}
    reported = {pod.uid for _, pods in reports for pod in pods}
    unclaimed = [pod for pod in pending if pod.uid in reasons and pod.uid not in reported]
    result: list[Report] = []
    left = _MOST_EXPLAINED
    for report, pods in (*reports, (_UNCLAIMED, unclaimed)):
        opening = _OPENINGS.get(report.reason.code)
        parts: dict[tuple[PoolReason, ...], list[Pod]] = {}
        for pod in pods:
            parts.setdefault(reasons.get(pod.uid, ()) if opening else (), []).append(pod)
        for pools, part in parts.items():
            names = tuple(pod.key for pod in part[:_MOST_NAMES])
            entry = structs.replace(report, count=len(part), pods=names)
            if pools:
                left -= 1
                message = f"{opening}. {_in_words(pools)}" if left >= 0 else report.reason.message or str(opening)
                entry = structs.replace(entry, reason=Reason(report.reason.code, message), pools=pools * (left >= 0))
            result.append((entry, part))
    return result


def _in_words(reasons: Sequence[PoolReason]) -> str:
    by_message: dict[str, list[str]] = {}
    for reason in reasons:
        by_message.setdefault(reason.message, []).append(reason.pool)
    return ". ".join(f"In {some(pools, 5)}: {message}" for message, pools in by_message.items())
