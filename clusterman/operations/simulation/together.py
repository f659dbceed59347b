"""Builds one scenario from several pools of a cluster."""

import dataclasses
from collections.abc import Sequence

from msgspec import structs

from clusterman.config.selection import Selection
from clusterman.core.resources import Resources
from clusterman.core.wording import some
from clusterman.errors import ConfigError
from clusterman.operations.simulation.request import SimulationRequest
from clusterman.operations.simulation.scenarios import Scenarios, load_scenarios
from clusterman.simulator.recorded import Recording
from clusterman.simulator.replay import Scenario
from clusterman.traces.demand import Trace
from clusterman.traces.pods import without_oversized


def load_together(request: SimulationRequest) -> Scenarios:
    if request.demand or request.prometheus:
        raise ConfigError(
            "this demand is one pool's totals; for several pools pass --pods, or use their recorded metrics"
        )
    loaded = [load_scenarios(each, keep_oversized=True) for each in _each_pool(request)]
    pools = [_as_member(each.all[0]) for each in loaded]
    groups = tuple(group for pool in pools for group in pool.groups)
    notes = [note for each in loaded for note in each.notes]
    if request.pods:
        trace = without_oversized(pools[0].trace, [group.size for group in groups])
        notes += [
            *trace.notes,
            "the pods have no selectors and the nodes no taints, so only size limits where a pod runs",
        ]
        if closed := [pool.name for pool in pools if not pool.policy.claim_unlabelled_pods]:
            notes.append(f"the pods name no pool, so claim_unlabelled_pods leaves {some(closed)} without any")
    else:
        pools, trace = _in_common(pools)
        notes.append("each pool has its own recorded demand, so the pools share only cluster_limits")
    whole = structs.replace(
        pools[0],
        name=some([pool.name for pool in pools]),
        trace=trace,
        groups=groups,
        period_seconds=min(pool.period_seconds for pool in pools),
        real_sizes=(),
        pools=tuple(pools),
    )
    recordings = {each.all[0].pool.pool: each.recording for each in loaded if each.recording}
    recording = Recording.of_pools(recordings) if len(recordings) == len(loaded) else None
    files = [path for each in loaded for path in each.input_files]
    return Scenarios([whole], list(dict.fromkeys(notes)), files, recording)


def _each_pool(request: SimulationRequest) -> list[SimulationRequest]:
    alone = dataclasses.replace(request, together=None)
    if request.cluster:
        if request.pool_configs:
            raise ConfigError("with --cluster and several pools, each pool has its own file; leave out --pool-config")
        names, scheduler = request.together or None, request.scheduler or "kubernetes"
        selection = Selection(request.cluster, names, scheduler, request.service_file, request.directory)
        pools = selection.pools(selection.installation())
        return [dataclasses.replace(alone, pool=pool.pool, scheduler=pool.scheduler) for pool in pools]
    if request.together or not (request.pool_configs and request.pods):
        raise ConfigError("several pools need --cluster; or else --all-pools, --pods and a --pool-config for each")
    if len({path.stem for path in request.pool_configs}) < len(request.pool_configs):
        raise ConfigError("--pool-config: a file's name is its pool's name, so each must differ")
    return [dataclasses.replace(alone, pool=path.stem, pool_configs=[path]) for path in request.pool_configs]


def _as_member(scenario: Scenario) -> Scenario:
    """Its groups are named POOL/GROUP, since two pools may use one name."""
    pool = scenario.pool.pool
    groups = tuple(
        structs.replace(
            g, name=f"{pool}/{g.name}", direct_group=g.direct_group and f"{pool}/{g.direct_group}", pool=pool
        )
        for g in scenario.groups
    )
    sizes = [(time, real and {f"{pool}/{g}": n for g, n in real.items()}) for time, real in scenario.real_sizes]
    return structs.replace(scenario, name=pool, groups=groups, real_sizes=sizes)


def _in_common(pools: Sequence[Scenario]) -> tuple[list[Scenario], Trace]:
    """The pools for the time that all of their recordings cover, and the sum of their demand."""
    start, end = max(pool.trace.times[0] for pool in pools), min(pool.trace.times[-1] for pool in pools)
    if start >= end:
        raise ConfigError("the recordings of these pools have no time in common; name fewer with --pool")
    cut = [structs.replace(pool, trace=pool.trace.between(start, end)) for pool in pools]
    times = sorted({time for pool in cut for time in pool.trace.times})
    values = [Resources.total(pool.trace.at(time) for pool in cut) for time in times]
    return cut, structs.replace(cut[0].trace, times=times, values=values)
