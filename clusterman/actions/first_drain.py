"""Until a group has terminated an instance, only one of its drains evicts. If termination is denied, few pods moved."""

from collections.abc import Iterable
from typing import Final

from clusterman.actions.drain import Drain

# After this long the next drain starts too, so that one slow pod does not delay the whole scale-down.
_TURN_SECONDS: Final = 300


def hold_all_but_the_first(drains: Iterable[Drain]) -> None:
    """Sets each drain's `held`. Pass them in the order of the plan, which puts the cheapest first."""
    untested: dict[tuple[object, str], list[Drain]] = {}
    for drain in drains:
        if drain.context.terminations.works(drain.group):
            drain.held = False
        else:
            untested.setdefault((drain.context.terminations, drain.group), []).append(drain)
    for in_group in untested.values():
        able = [drain for drain in in_group if _can_finish_soon(drain)]
        first = min(able, key=lambda drain: drain.evicting_for is None and drain.pods_to_evict != 0, default=None)
        # A resumed drain may have evicted its pods already. Its first step finds that out.
        unknown = any(drain.pods_to_evict is None for drain in able)
        for drain in in_group:
            waits = drain is not first or (unknown and len(able) > 1)
            # The drains of a replacement work only together.
            drain.held = waits and drain.evicting_for is None and not drain.ordered


def _can_finish_soon(drain: Drain) -> bool:
    return not drain.waits_for_zone and (drain.evicting_for or 0) < _TURN_SECONDS
