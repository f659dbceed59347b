"""How weight is split between groups."""

import heapq
from collections.abc import Mapping, Sequence


def split_evenly(sizes: Mapping[str, int], rooms: Mapping[str, int], weight: int) -> dict[str, int]:
    """How much of `weight` each group gets if every unit goes to the smallest that has room, or the first of those."""
    weight = min(weight, sum(rooms.values()))

    def filled_to(level: int) -> dict[str, int]:
        return {group: min(max(level - sizes[group], 0), room) for group, room in rooms.items()}

    if len(rooms) <= 1:
        return dict.fromkeys(rooms, weight)
    low = min(sizes[group] for group in rooms)
    high = max(sizes[group] for group in rooms) + weight + 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if sum(filled_to(middle).values()) <= weight else (low, middle)
    added, next_level = filled_to(low), filled_to(low + 1)
    rising = sorted(group for group in rooms if next_level[group] > added[group])
    for group in rising[: weight - sum(added.values())]:
        added[group] += 1
    return added


def split_owed_first(
    sizes: Mapping[str, int], tiers: Sequence[Mapping[str, int]], owed: Mapping[str, int], weight: int
) -> dict[str, int]:
    """Each group gets what it is owed. The rest fills each tier of rooms in turn, evenly."""
    debts = {group: min(room, owed[group]) for rooms in tiers for group, room in rooms.items() if group in owed}
    added = split_evenly(sizes, debts, weight)
    for rooms in tiers:
        first = {group: added.get(group, 0) for group in rooms}
        rest = split_evenly(
            {group: sizes[group] + first[group] for group in rooms},
            {group: room - first[group] for group, room in rooms.items()},
            weight - sum(added.values()),
        )
        added |= {group: first[group] + rest[group] for group in rooms}
    return added


def split_by_share(shares: Mapping[str, float], rooms: Mapping[str, int], weight: int) -> dict[str, int]:
    """`weight` in proportion to the shares, by highest averages so that more never gives any group less."""
    rooms = {group: room for group, room in rooms.items() if room and shares.get(group, 0) > 0}
    added = dict.fromkeys(rooms, 0)
    while weight and rooms:
        total = sum(shares[group] for group in rooms)
        full = [group for group, room in rooms.items() if weight * shares[group] / total >= room]
        if not full:
            added |= {group: int(weight * shares[group] / total) for group in rooms}
            averages = [((added[group] + 1) / shares[group], group) for group in rooms]
            heapq.heapify(averages)
            for _ in range(weight - sum(added[group] for group in rooms)):
                _, group = heapq.heappop(averages)
                added[group] += 1
                if added[group] < rooms[group]:
                    heapq.heappush(averages, ((added[group] + 1) / shares[group], group))
            break
        for group in full:
            added[group] = rooms.pop(group)
            weight -= added[group]
    return added
