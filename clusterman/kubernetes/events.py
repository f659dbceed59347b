"""Publishes a decision record as Events, which `kubectl describe` shows."""

import secrets
from collections.abc import Callable, Iterator
from typing import Any, Final

from msgspec import Struct

from clusterman.core.disruption import Disruption
from clusterman.core.plan import REPLACEMENT_NOTES, Action, Result
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import Record
from clusterman.core.replacements import Stage
from clusterman.core.wording import moment
from clusterman.kubernetes.api import Api

_REPEAT_SECONDS: Final = 1800
_MAX_PER_MINUTE: Final = 60
_TIMEOUT_SECONDS: Final = 3
# By cause: the reason while a node waits, and while it is being replaced.
_DUE: Final[dict[str, tuple[str, str]]] = {
    Disruption.REPAIR: ("Unhealthy", "Repairing"),
    Disruption.DRIFT: ("Drifted", "ReplacingDrifted"),
    Disruption.RECYCLING: ("DueForRecycling", "Recycling"),
}
_NO_NODE: Final = (ReasonCode.POD_UNFIT, ReasonCode.POD_BLOCKED, ReasonCode.POD_NOT_HELPED)


class Event(Struct, frozen=True):
    kind: str
    key: str
    uid: str
    reason: str
    message: str
    warning: bool = False


class Events:
    """Posts one Event per object and reason every half hour, and at most 60 Events a minute."""

    def __init__(self, api: Api, uid_of_pending: Callable[[str], str | None]) -> None:
        self._api, self._uid_of = api, uid_of_pending
        self._posted: dict[tuple[str, str], float] = {}
        self._nodes: dict[str, str] = {}  # node names of the removals in progress, by instance id

    def due(self, record: Record, now: float) -> list[Event]:
        """`now` is elapsed time, which a clock step does not change."""
        self._posted = {key: time for key, time in self._posted.items() if now - time < _REPEAT_SECONDS}
        allowance = _MAX_PER_MINUTE - sum(now - time < 60 for time in self._posted.values())
        events: list[Event] = []
        for event in self._events_of(record):
            if len(events) < allowance and (event.uid, event.reason) not in self._posted:
                self._posted[event.uid, event.reason] = now
                events.append(event)
        return events

    def post(self, event: Event, now: float) -> None:
        namespace, _, name = event.key.rpartition("/")
        subject = {"apiVersion": "v1", "kind": event.kind, "namespace": namespace, "name": name, "uid": event.uid}
        body: dict[str, Any] = {
            "metadata": {"name": f"{name[:200].rstrip('.-')}.{secrets.token_hex(8)}"},
            "involvedObject": subject,
            "reason": event.reason,
            "message": event.message[:1000],
            "type": "Warning" if event.warning else "Normal",
            "source": {"component": "clusterman"},
            "count": 1,
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), moment(now)),
        }
        self._api.send("POST", f"/api/v1/namespaces/{namespace or 'default'}/events", body, _TIMEOUT_SECONDS)

    def _events_of(self, record: Record) -> Iterator[Event]:
        # kubectl finds a node's events by its name instead of a uid.
        nodes = self._nodes | {removal.instance_id: removal.node for removal in record.removals if removal.node}
        for removal in record.removals:
            if removal.node:
                yield Event("Node", removal.node, removal.node, "ScaleDown", f"being removed: {removal.reason.message}")
        for verdict in record.withdrawals:
            if verdict.node:
                yield Event("Node", verdict.node, verdict.node, "ScaleDownCancelled", verdict.reason.message)
        for outcome in record.outcomes:
            if (
                outcome.action is Action.REMOVE
                and outcome.result is not Result.DONE
                and (node := nodes.get(outcome.subject))
            ):
                reason = "ScaleDownFailed" if outcome.failed else "ScaleDownCancelled"
                yield Event("Node", node, node, reason, outcome.message, outcome.failed)
        self._nodes = {removal.instance_id: removal.node for removal in record.removals if removal.node}

        yield from _consolidation_events(record)
        for due in record.disruption.nodes:
            reason = _DUE[due.cause][due.replacing]
            yield Event("Node", due.node, due.node, reason, due.message, warning=due.cause == Disruption.REPAIR)

        growing = (Action.RESIZE, Action.LAUNCH)
        refused = {outcome.subject for outcome in record.outcomes if outcome.action in growing and outcome.failed}
        grown = {g.id: g for g in record.groups if g.desired > g.current_desired and g.id not in refused}
        for report in record.pending:
            if report.reason.code == ReasonCode.POD_NEEDS_NODE and (group := grown.get(report.groups[0])):
                reason, message = "TriggeredScaleUp", f"{group.id} {record.growth_of(group)}"
            elif report.pools or report.reason.code in _NO_NODE:
                reason, message = "NotTriggerScaleUp", report.reason.message
            else:
                continue
            for key in report.pods:
                if uid := self._uid_of(key):
                    yield Event("Pod", key, uid, reason, f"pool {record.pool}: {message}")


def _consolidation_events(record: Record) -> Iterator[Event]:
    note = next((reason.message for reason in record.reasons if reason.code in REPLACEMENT_NOTES), None)
    if note and (replacement := record.replacement):
        reason = {Stage.DONE: "Replaced", Stage.ABANDONED: "ReplacementAbandoned"}.get(replacement.stage, "Replacing")
        yield from (Event("Node", old.node, old.node, reason, note) for old in replacement.old)
    for each in record.expensive:
        message = f"it {each.cost(record.estimated_prices)}, but stays: {each.message}"
        yield Event("Node", each.node, each.node, "NotReplaced", message)
