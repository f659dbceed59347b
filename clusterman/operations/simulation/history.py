"""Loads the demand to simulate, and the recorded metrics that come with it."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Final

from msgspec import structs

from clusterman.config.loading import load_settings
from clusterman.core.metrics import MetricType, Sample
from clusterman.core.record import PoolId
from clusterman.core.resources import RESOURCES, Resources
from clusterman.errors import ConfigError
from clusterman.operations.simulation.real_pool import RealPool
from clusterman.operations.simulation.request import SimulationRequest
from clusterman.ports import Store
from clusterman.simulator.store import MemoryStore
from clusterman.times import parse_time
from clusterman.traces.demand import Trace, read_demand, recorded_demand, recorded_node
from clusterman.traces.metrics_file import read_metrics
from clusterman.traces.pods import read_pods
from clusterman.traces.prometheus import query_demand, read_reply
from clusterman.wiring.adapters import Adapters

_DEFAULT_SECONDS: Final = 7 * 86400
# The samples just outside a window give the demand at its edges, so this much more is read.
_EDGE_SECONDS: Final = 86400
_PROMETHEUS_STEP_SECONDS: Final = 60
_POOL_KEY: Final = re.compile(r"\w+_allocated\|cluster=([^,]+),pool=(.+)\.(kubernetes|mesos)")


@dataclass(frozen=True, kw_only=True)
class History:
    trace: Trace  # not yet cut to the start and end
    is_recorded: bool  # whether it comes from the pool's metrics, whose units are certain
    start: float | None
    end: float | None
    pool: PoolId
    store: Store
    node_size: Resources | None  # known only if the demand comes from the pool's recorded metrics
    service_file: Path | None
    pool_file: Path | None  # the real pool's
    groups_span: tuple[float, float] | None = None  # in which to read the real pool's groups, if there is a real pool

    @cached_property
    def real_pool(self) -> RealPool | None:
        return RealPool(self.store, self.pool, *self.groups_span) if self.groups_span else None


def load_history(request: SimulationRequest, now: float) -> History:
    start = parse_time(request.start_time, now, "--start-time") if request.start_time else None
    end = parse_time(request.end_time, now, "--end-time") if request.end_time else None
    sources = {"--demand": request.demand, "--pods": request.pods, "--prometheus": request.prometheus}
    if len(given := [flag for flag, value in sources.items() if value]) > 1:
        raise ConfigError(f"{' and '.join(given)} are each a source of demand; pass only one")
    files, demand = [*request.metrics_files], request.demand
    if demand and demand.name.lower().endswith(".json.gz"):
        files, demand = [*files, demand], None

    conventions, is_recorded = request.conventions, not (demand or request.pods or request.prometheus)
    if conventions.columns and not (demand or request.pods):
        raise ConfigError("--column applies only to a file in --demand or --pods")
    if conventions.units and is_recorded:
        raise ConfigError("--unit applies only to --demand, --pods and --prometheus; metrics are in cpus and MB")

    notes: list[str] = []
    store: Store = _store_of(files, notes)
    pool, service_file, pool_file = PoolId(request.cluster or "simulated", request.pool), request.service_file, None
    if request.cluster and (service_file or not files):
        settings = load_settings(service_file, request.cluster, request.pool, request.scheduler, request.directory)
        pool, service_file, pool_file = settings.pool, settings.files[0], settings.files[1]
        store = store if files else Adapters(settings).history

    last, node_size = end or now, None
    first = last - _DEFAULT_SECONDS if start is None else start
    if request.pods:
        trace = read_pods(request.pods, conventions)
    elif demand:
        trace = (read_reply if demand.suffix.lower() == ".json" else read_demand)(demand, conventions)
    elif request.prometheus:
        trace = query_demand(
            request.prometheus, _queries(request.queries), first, last, _PROMETHEUS_STEP_SECONDS, conventions
        )
    elif files or request.cluster:
        if files:
            pool, first, last = _pool_in(store, request), 0, math.inf
        else:
            first -= 0 if start is None else _EDGE_SECONDS
            last += _EDGE_SECONDS if end else 0
        node_size = recorded_node(store, pool, first, last)
        trace = recorded_demand(store, pool, first, last, str(files[-1]) if files else "the pool's store")
    else:
        raise ConfigError(
            "there is no demand to simulate; pass --demand, --pods, --prometheus, or --cluster and --pool"
        )
    if is_recorded:
        groups_span = max(trace.times[0], start or 0), min(trace.times[-1], end or math.inf)
    else:
        groups_span = now - _DEFAULT_SECONDS, now
    return History(
        trace=structs.replace(trace, notes=(*notes, *trace.notes)),
        is_recorded=is_recorded,
        start=start,
        end=end,
        pool=pool,
        store=store,
        node_size=node_size,
        service_file=service_file,
        pool_file=pool_file,
        groups_span=groups_span if is_recorded or request.cluster else None,
    )


def _store_of(files: Sequence[Path], notes: list[str]) -> MemoryStore:
    """If two files have the same metric, the later file is used."""
    by_key: dict[tuple[MetricType, str], list[Sample]] = {}
    for path in files:
        for key, group in itertools.groupby(read_metrics(path), lambda sample: (sample.kind, sample.key)):
            samples = list(group)
            if by_key.get(key, samples) != samples:
                notes.append(f"{path} replaces all of {key[1]} from an earlier file")
            by_key[key] = samples
    store = MemoryStore()
    store.add_samples(itertools.chain.from_iterable(by_key.values()))
    return store


def _pool_in(store: Store, request: SimulationRequest) -> PoolId:
    keys = store.metric_keys(MetricType.SYSTEM, "")
    pools = sorted({PoolId(*match.groups()) for key in keys if (match := _POOL_KEY.fullmatch(key))}, key=str)
    if not pools:
        raise ConfigError("the files have no demand metric, such as cpus_allocated|cluster=C,pool=P.kubernetes")
    named = [pool for pool in pools if (pool.cluster, pool.pool) == (request.cluster, request.pool)]
    if len(chosen := named if request.cluster else pools) != 1:
        found = ", ".join(f"--cluster {pool.cluster} --pool {pool.pool}" for pool in pools)
        raise ConfigError(f"name one of the pools in the metrics: {found}")
    return chosen[0]


def _queries(texts: Sequence[str]) -> dict[str, str]:
    queries = {name.strip(): query for name, _, query in (text.partition("=") for text in texts)}
    if not queries or not all(name in RESOURCES and query for name, query in queries.items()):
        raise ConfigError(f"--prometheus needs --query RESOURCE=EXPRESSION, for any of {', '.join(RESOURCES)}")
    if len(queries) < len(texts):
        raise ConfigError("--query: a resource has two queries; add them together in one expression")
    return queries
