"""The devices that ResourceSlices publish."""

from collections.abc import Iterable

from msgspec import Struct

from clusterman.core.cel.selecting import Match, match, required_driver
from clusterman.core.devices import Device
from clusterman.core.quantities import amount_of
from clusterman.core.selectors import NodeAffinity
from clusterman.kubernetes.claims import wire
from clusterman.kubernetes.constraints import node_affinity_of

DeviceId = tuple[str, str, str]  # its driver, pool and name


class Published(Struct, frozen=True):
    id: DeviceId
    device: Device
    node: str  # empty if it is not one node's own
    reach: NodeAffinity | None  # for such a device: the nodes that can use it. None is all
    tainted: bool
    divisible: bool


class Slice(Struct, frozen=True):
    name: str
    pool: tuple[str, str]
    generation: int
    devices: tuple[Published, ...]


class Survey(Struct, frozen=True):
    """What the whole cluster has for some selectors."""

    driver: str  # empty unless there is exactly one
    unmodelled: str | None
    local: bool  # some node has such a device of its own
    remote: tuple[Published, ...]


def to_slice(raw: wire.Slice) -> Slice:
    spec = raw.spec
    return Slice(
        raw.metadata.name,
        (spec.driver, spec.pool.name),
        spec.pool.generation,
        tuple(_published(spec, entry.name, entry.basic or entry) for entry in spec.devices or ()),
    )


def _published(spec: wire.SliceSpec, name: str, raw: wire.Device) -> Published:
    def qualified(key: str) -> str:
        return key if "/" in key else f"{spec.driver}/{key}"

    attributes, versions = {}, {}
    for key, entry in (raw.attributes or {}).items():
        if entry.version is not None:
            versions[qualified(key)] = entry.version
        for value in (entry.string, entry.number, entry.flag):
            if value is not None:
                attributes[qualified(key)] = value
    capacity = {qualified(key): amount_of("capacity", entry.value) for key, entry in (raw.capacity or {}).items()}
    reach = raw if spec.per_device_node_selection else spec
    return Published(
        id=(spec.driver, spec.pool.name, name),
        device=Device(spec.driver, attributes, versions, capacity),
        node=reach.node_name or "",
        reach=node_affinity_of(reach.node_selector) if reach.node_selector else None,
        tainted=any(taint.effect in ("NoSchedule", "NoExecute") for taint in raw.taints or ()),
        divisible=bool(raw.consumes_counters or raw.allow_multiple_allocations),
    )


class Devices:
    """Those of each pool's newest generation."""

    def __init__(self, slices: Iterable[Slice]) -> None:
        slices = sorted(slices, key=lambda each: (each.pool, each.generation, each.name))
        newest = {each.pool: each.generation for each in slices}
        self._all = [device for each in slices if each.generation == newest[each.pool] for device in each.devices]
        self._surveys: dict[tuple[str, ...], Survey] = {}
        self.by_node: dict[str, list[Published]] = {}
        for published in self._all:
            if published.node:
                self.by_node.setdefault(published.node, []).append(published)

    def survey(self, selectors: tuple[str, ...]) -> Survey:
        if selectors not in self._surveys:
            self._surveys[selectors] = self._survey(selectors)
        return self._surveys[selectors]

    def _survey(self, selectors: tuple[str, ...]) -> Survey:
        results = [(each, match(selectors, each.device)) for each in self._all]
        found = [each for each, result in results if result in (Match.YES, Match.UNKNOWN)]
        remote = tuple(each for each in found if not each.node)
        outcomes = {result for _, result in results}
        causes = {
            "with a CEL selector that clusterman cannot evaluate": Match.UNKNOWN in outcomes,
            "with a CEL selector that fails on some devices": Match.FAILS in outcomes,
            "that is partitioned or shared": any(each.divisible for each in found),
            "that is not part of one node": bool(remote),
        }
        drivers = {each.device.driver for each in found}
        return Survey(
            driver=required_driver(selectors) or (drivers.pop() if len(drivers) == 1 else ""),
            unmodelled=next((cause for cause, applies in causes.items() if applies), None),
            local=len(found) > len(remote),
            remote=remote,
        )
