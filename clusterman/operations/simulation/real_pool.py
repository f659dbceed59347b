"""Reads a real pool's groups, prices and nodes from its recorded metrics."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Final, TypeVar

import msgspec
from msgspec import structs

from clusterman.core.group_metrics import NODES, REPEAT_SECONDS, SHAPES, Kind, Nodes, Shape, from_value
from clusterman.core.metrics import MetricType, pool_key
from clusterman.core.record import PoolId
from clusterman.core.resources import Resources
from clusterman.core.wording import moment, some
from clusterman.errors import ConfigError
from clusterman.ports import Store
from clusterman.simulator.recorded import Recording
from clusterman.simulator.replay import NodeGroup
from clusterman.traces.demand import Trace, recorded_allocation
from clusterman.traces.prices import Prices

_T = TypeVar("_T", Shape, Nodes)
_LOOK_BACK_SECONDS: Final = 25 * REPEAT_SECONDS
_SLACK_SECONDS: Final = 600


class RealPool:
    def __init__(self, store: Store, pool: PoolId, start: float, end: float) -> None:
        self._store, self._pool, self._end = store, pool, end + _LOOK_BACK_SECONDS
        self._shapes, self._nodes = self._read(SHAPES, Shape, start, end), self._read(NODES, Nodes, start, end)
        self._latest = {kind: shape for _, shapes in self._shapes for kind, shape in shapes.items()}
        self._prices = {kind: self._prices_of(kind) for kind in self._latest}

    @property
    def has_groups(self) -> bool:
        """False if the metrics come from a release that did not record groups."""
        return bool(self._shapes and self._nodes)

    def groups(self, notes: list[str]) -> list[NodeGroup]:
        """Returns the groups that the pool had at the end. Adds to `notes` whatever it has to assume."""
        types: dict[str, list[Kind]] = {}
        for kind, shape in self._shapes[-1][1].items() if self._shapes else ():
            if shape.max_size:
                types.setdefault(kind.group, []).extend([kind] if shape.size != Resources() else [])
        groups, use = list[NodeGroup](), self._use()
        for name, kinds in types.items():
            if not kinds:
                notes.append(f"{name} is left out, because the size of its nodes is not known")
            elif self._latest[kinds[0]].direct:
                notes.append(f"{name} launches only the types that were recorded: {some([k.type for k in kinds])}")
                groups += [self._group(kind, notes) for kind in kinds]
            else:
                usual = max(kinds, key=use.__getitem__)
                if kinds[1:]:
                    notes.append(f"{name} has several instance types, and is simulated with {usual.type} alone")
                groups.append(structs.replace(self._group(usual, notes), name=name, direct_group=None))
        return groups

    def sizes(self, groups: Sequence[NodeGroup]) -> list[tuple[float, dict[str, int] | None]]:
        """Returns the instances that really ran, as instances of `groups`, for `Scenario.real_sizes`."""
        by_name = {group.name: group for group in groups}

        def sizes_of(counts: dict[Kind, Nodes]) -> dict[str, int] | None:
            weights = Counter[str]()
            for kind, nodes in counts.items():
                group = by_name.get(_name(kind)) or by_name.get(kind.group)
                if group is None or kind not in self._latest:
                    return None
                weights[group.name] += nodes.paid * self._latest[kind].weight
            return {name: min(weights[name], each.max_size) // each.weight for name, each in by_name.items()}

        return [(time, sizes_of(counts)) for time, counts in self._nodes]

    def recording(self, demand: Trace, notes: list[str]) -> Recording | None:
        """Returns None unless the groups were recorded for the whole of the demand."""
        first, last = self._nodes[0][0], self._nodes[-1][0]
        if first > demand.times[0] + _SLACK_SECONDS or last < demand.times[-1] - 2 * REPEAT_SECONDS:
            span = f"from {moment(first)} to {moment(last)}"
            notes.append(
                f"what really ran is recorded only {span}; to compare with it, pass --start-time or --end-time"
            )
            return None
        kinds = self._use()
        if unknown := sorted({kind.group for kind in kinds if kind not in self._latest}):
            notes.append(f"what really ran is not shown, because {SHAPES} does not describe {some(unknown)}")
            return None
        nodes = [(time, {_name(kind): each for kind, each in counts.items()}) for time, counts in self._nodes]
        groups = tuple(self._group(kind, notes) for kind in kinds or self._latest)
        return Recording(groups, nodes, self._allocated(demand)) if groups else None

    def recording_by_weight(self, demand: Trace, average: NodeGroup) -> Recording | None:
        """For metrics without groups: each unit of weight counts as one average node."""
        ready = dict(self._series("non_orphan_fulfilled_capacity", demand.times[0] - REPEAT_SECONDS, demand.times[-1]))
        nodes = []
        for time, markets in self._series("fulfilled_capacity", demand.times[0] - REPEAT_SECONDS, demand.times[-1]):
            if isinstance(markets, Mapping) and isinstance(joined := ready.get(time), int | float):
                counts = {"paid": round(sum(markets.values())), "ready": round(joined)}
                try:
                    nodes.append((float(time), {average.name: msgspec.convert(counts, Nodes)}))
                except msgspec.ValidationError:
                    return None  # weights that are not a number of nodes, such as MiB of memory
        covered = nodes and nodes[0][0] <= demand.times[0] + _SLACK_SECONDS
        return Recording((average,), nodes, self._allocated(demand)) if covered else None

    def _group(self, kind: Kind, notes: list[str]) -> NodeGroup:
        shape = self._latest[kind]
        if shape.estimated_price:
            notes.append("some of the recorded prices are estimates")
        return NodeGroup(
            name=_name(kind),
            size=shape.size,
            prices=Prices(self._prices[kind] or {0: self._assumed_price(kind, notes)}),
            pods=shape.pods,
            weight=shape.weight,
            priority=shape.priority,
            min_size=min(shape.min_size, shape.max_size),
            max_size=shape.max_size,
            direct_group=kind.group,
            limits=Resources(shape.max_cpus, shape.max_mem, 0, shape.max_gpus),
        )

    def _prices_of(self, kind: Kind) -> dict[float, float]:
        """What its running instances cost on average. While it has none, what a new one would cost."""
        listed = {time: shapes[kind].price for time, shapes in self._shapes if kind in shapes}
        paid = {time: counts.get(kind, Nodes()).price for time, counts in self._nodes}
        points: dict[float, float] = {}
        new = running = last = None
        for time in sorted({*listed, *paid}):
            new, running = listed.get(time, new), paid.get(time, running)
            price = new if running is None else running
            if price is not None and price != last:
                points[time] = last = price
        return points

    def _assumed_price(self, kind: Kind, notes: list[str]) -> float:
        """A node with no price is never free."""
        cpus = {each: shape.cpus for each, shape in self._latest.items() if shape.cpus}
        rates = [points[max(points)] / cpus[each] for each, points in self._prices.items() if points and each in cpus]
        if rates:
            notes.append(f"{_name(kind)} has no recorded price, so it is given the highest price per cpu of the others")
            return max(rates) * cpus.get(kind, max(cpus.values()))
        notes.append(
            "no price is recorded, so an hour of the smallest node costs 1, and others cost more by their cpus"
        )
        return cpus[kind] / min(cpus.values()) if kind in cpus else 1

    def _use(self) -> Counter[Kind]:
        """Ranks the kinds that have run by how much they were used."""
        use = Counter[Kind]()
        for _, counts in self._nodes:
            use.update({kind: each.paid for kind, each in counts.items()})
        return use

    def _allocated(self, demand: Trace) -> Trace:
        return recorded_allocation(self._store, self._pool, demand.times[0] - _LOOK_BACK_SECONDS, self._end)

    def _read(self, name: str, entry_type: type[_T], start: float, end: float) -> list[tuple[float, dict[Kind, _T]]]:
        """Starts with the last sample before `start`, which is still in force then."""
        points = self._series(name, start - _LOOK_BACK_SECONDS, end)
        earlier = sum(time <= start for time, _ in points)
        samples = []
        for time, value in points[max(earlier - 1, 0) :]:
            try:
                samples.append((float(time), from_value(msgspec.convert(value, dict[str, float]), entry_type)))
            except msgspec.ValidationError as error:
                raise ConfigError(f"the metric {name} is not valid at {moment(time)}: {error}") from None
        return samples

    def _series(self, name: str, start: float, end: float) -> Sequence[tuple[int, float | Mapping[str, float]]]:
        return self._store.series(MetricType.METADATA, pool_key(name, self._pool), start, end)


def _name(kind: Kind) -> str:
    return f"{kind.group} ({kind.type})" if kind.type else f"{kind.group} (unknown type)"
