"""Turns what a real pool ran into a Run, so that it is scored and drawn exactly as a simulated one is."""

import bisect
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from msgspec import Struct, structs

from clusterman.core.group_metrics import Nodes
from clusterman.core.policy import Policy
from clusterman.core.resources import Resources
from clusterman.simulator.replay import NodeGroup, Run, Scenario
from clusterman.simulator.world import Life
from clusterman.traces.demand import Trace

NAME: Final = "really ran"
_LONG_AGO_SECONDS: Final = 86400


class Recording(Struct, frozen=True):
    groups: tuple[NodeGroup, ...]  # one for each instance type of each real group
    nodes: Sequence[tuple[float, Mapping[str, Nodes]]]  # by the name of the NodeGroup; each lasts until the next
    allocated: Trace

    @classmethod
    def of_pools(cls, pools: Mapping[str, "Recording"]) -> "Recording":
        """Its groups are named POOL/GROUP."""
        groups = tuple(
            structs.replace(g, name=f"{pool}/{g.name}", direct_group=g.direct_group and f"{pool}/{g.direct_group}")
            for pool, each in pools.items()
            for g in each.groups
        )
        nodes = [
            (time, {f"{pool}/{name}": n for pool, each in pools.items() for name, n in each._nodes_at(time).items()})
            for time in sorted({time for each in pools.values() for time, _ in each.nodes})
        ]
        times = sorted({time for each in pools.values() for time in each.allocated.times})
        allocated = [Resources.total(each.allocated.at(time) for each in pools.values()) for time in times]
        return cls(groups, nodes, Trace(times, allocated))

    def as_run(self, demand: Trace) -> Run:
        """Demand counts as unmet while its pods were pending, even if the nodes together had room for it."""
        wanted = zip(demand.times, demand.values, strict=True)
        return Run(
            scenario=Scenario(name=NAME, trace=demand, groups=self.groups, policy=Policy()),
            steps=[],
            lives=[life for group in self.groups for life in self._lives(group.name)],
            occupancy=[(time, value, self.allocated.at(time).capped(value)) for time, value in wanted],
        )

    def _nodes_at(self, time: float) -> Mapping[str, Nodes]:
        return self.nodes[max(bisect.bisect_right(self.nodes, time, key=lambda each: each[0]) - 1, 0)][1]

    def _lives(self, name: str) -> Iterator[Life]:
        """Only counts are recorded, so the newest instance is taken to end first."""
        running: list[Life] = []
        ready = 0
        for position, (time, counts) in enumerate(self.nodes):
            now, since = counts.get(name, Nodes()), time if position else time - _LONG_AGO_SECONDS
            while len(running) > now.paid:
                running[-1].ended = time
                yield running.pop()
            running += [Life(name, since, math.inf) for _ in range(now.paid - len(running))]
            for life in running[ready : now.ready]:
                life.ready = since
            ready = min(max(ready, now.ready), len(running))
        yield from running
