"""Finds out whether a group's launches are failing."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Final

from msgspec import structs

from clusterman.aws.descriptions import Description
from clusterman.aws.listing import with_doubt
from clusterman.aws.reads import Reads
from clusterman.core.groups import Group, LaunchFailure
from clusterman.errors import ObservationError

_Lookup = Callable[[str], LaunchFailure | None]
_MAX_GROUPS_PER_CYCLE: Final = 8
_FLEET_FAILURES: Final = ("error", "service-error", "fleetProgressHalted")


class LaunchFailures:
    """AWS needs one call for each group, so in a large pool the groups that lack capacity take turns."""

    def __init__(self, reads: Reads, what: str) -> None:
        self._reads, self._what = reads, what
        self._known: dict[str, LaunchFailure | None] = {}  # the most recently read group is last

    def added_to(self, groups: Sequence[Group], read: _Lookup, otherwise: _Lookup = lambda name: None) -> list[Group]:
        """`otherwise` answers, without a call, for a group that has no known failure."""
        short = [group.id for group in groups if group.fulfilled < group.desired and not group.settling]
        known = {name: failure for name, failure in self._known.items() if name in short}
        doubt = None
        for name in [*(name for name in short if name not in known), *known][:_MAX_GROUPS_PER_CYCLE]:
            try:
                failure = self._reads.run(self._what, partial(read, name))
            except ObservationError as error:
                doubt = str(error)
                break
            known.pop(name, None)
            known[name] = failure
        self._known = known
        failures = {name: known.get(name) or otherwise(name) for name in short}
        return [
            with_doubt(structs.replace(group, launch_failure=failures[group.id]), doubt) if group.id in short else group
            for group in groups
        ]


def failure_in_activities(activities: Iterable[Description]) -> LaunchFailure | None:
    """Returns an Auto Scaling group's latest finished launch, if it failed."""
    for activity in sorted(activities, key=lambda activity: activity["StartTime"], reverse=True):
        # Only the text shows the kind of an activity. A launch into the warm pool adds no capacity.
        text = activity.get("Description", "").partition("Status Reason")[0].lower()
        if not text.startswith("launching") or "into warm pool" in text:
            continue
        if activity["StatusCode"] in ("Failed", "Cancelled"):
            message = activity.get("StatusMessage") or activity["StatusCode"]
            return LaunchFailure(activity["StartTime"].timestamp(), message[:300])
        if activity["StatusCode"] == "Successful":
            return None
    return None


def failure_in_history(
    fleet_id: str, records: Iterable[Description], now: float, *, failing: bool
) -> LaunchFailure | None:
    """Returns a fleet's latest failure, unless it has launched an instance since then and is not `failing`."""
    for record in sorted(records, key=lambda record: record["Timestamp"], reverse=True):
        event = record.get("EventInformation", {})
        what = event.get("EventSubType", "")
        if what == "launched" and not failing:
            return None
        if record.get("EventType") in _FLEET_FAILURES or what in _FLEET_FAILURES:
            message = ": ".join(filter(None, (what, event.get("EventDescription"))))
            return LaunchFailure(now if failing else record["Timestamp"].timestamp(), message[:300])
    return LaunchFailure(now, f"the activity status of {fleet_id} is error; see its history") if failing else None
