"""Launches that the cloud's listing does not show yet. They count as instances, so that nothing is launched twice."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import structs

from clusterman.core.groups import Group, Instance, Lifecycle
from clusterman.core.launches import Launched, OpenLaunch
from clusterman.core.memory import GroupMemory, Memory

_NOT_LISTED: Final = "the cloud does not list it yet"


def still_open(group: Group, launches: Sequence[OpenLaunch], now: float) -> Iterator[OpenLaunch]:
    """The group's launches, without the instances that a read has shown. A failed read shows nothing."""
    own = [each for each in launches if each.launch.group == group.id and (now < each.until or group.outdated)]
    # The cloud's adapter may list an instance from the reply alone, and would forget it in a restart.
    described = {i.id: i.launch_token for i in group.instances if i.launched is not None} if own else {}
    by_token = Counter(described.values())
    for each in own:
        if each.unlisted is None:
            if by_token[each.launch.token] < each.launch.count:
                yield each
        elif unlisted := tuple(instance for instance in each.unlisted if instance.id not in described):
            yield structs.replace(each, unlisted=unlisted)


def with_upcoming(group: Group, launches: Sequence[OpenLaunch], now: float) -> Group:
    upcoming = [
        Instance(
            id=new.id,
            lifecycle=Lifecycle.PENDING,
            type=new.offering.type,
            zone=new.offering.zone,
            protection=_NOT_LISTED,
            price=new.offering.price,
            market=new.offering.market,
            launch_token=each.launch.token,
        )
        for each in still_open(group, launches, now)
        for new in _missing(group, each)
    ]
    if not upcoming:
        return group
    return structs.replace(group, instances=(*group.instances, *upcoming), desired=group.desired + len(upcoming))


def lost_launches(group: Group, memory: Memory) -> list[float]:
    """The launch times of the instances that the cloud has ended before they joined, since the last cycle.

    The launch itself succeeded, so no error shows this. `group` includes its upcoming instances.
    """
    if not group.direct:
        return []
    booting, launches = memory.groups.get(group.id, GroupMemory()).booting, memory.launches
    expected = {name: memory.absences[name].since for name in booting if name in memory.absences}
    for each in (each for each in launches.open if each.launch.group == group.id):
        expected |= {new.id: launches.tokens.get(each.launch.token, 0) for new in each.unlisted or ()}
    explained = {*memory.leaving, *memory.ended, *memory.joined, *(i.id for i in group.alive)} if expected else set()
    return [time for name, time in expected.items() if name not in explained]


def _missing(group: Group, each: OpenLaunch) -> list[Launched]:
    """Without a reply, it is assumed that every instance is of the first choice."""
    launch = each.launch
    if each.unlisted is None:
        listed = sum(instance.launch_token == launch.token for instance in group.instances)
        return [Launched(f"launch-{launch.token[:8]}-{n + 1}", launch.choices[0]) for n in range(listed, launch.count)]
    ids = {instance.id for instance in group.instances}
    return [instance for instance in each.unlisted if instance.id not in ids]
