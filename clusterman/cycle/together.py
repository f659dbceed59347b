"""What several pools would decide at one moment, for commands that only look."""

from collections.abc import Callable, Mapping, Sequence

from clusterman.core.record import PoolId
from clusterman.core.snapshot import Reading
from clusterman.cycle.coordinator import Coordinator
from clusterman.planner.decide import decide
from clusterman.planner.inputs import Inputs
from clusterman.planner.pool.state import PoolState

Observed = tuple[PoolId, PoolState, Callable[[PoolState], Reading]]


def decide_together(pools: Sequence[Observed], absent: Mapping[str, str] | None = None) -> list[Inputs]:
    """Returns each pool's inputs, which replay alone. The function of each pool asks its signals, maybe several times.

    The pools take turns by priority. `absent` says why each of the cluster's other pools cannot take part.
    """
    coordinator = Coordinator(lambda: 0.0)
    for name, why in (absent or {}).items():
        coordinator.excuse(name, why)
    ranked = sorted(pools, key=lambda each: (-each[1].policy.pool_priority, each[0].pool))
    seats = {pool.pool: coordinator.seat(pool.pool) for pool, _, _ in ranked}
    for pool, state, _ in ranked:
        seats[pool.pool].announce(state)
    found: dict[str, Inputs] = {}
    due = list(seats)
    for _ in range(2 * len(seats) + 1):
        for pool, observed, read in (each for each in ranked if each[0].pool in due):
            seat = seats[pool.pool]
            state = seat.join(observed)
            reading = read(state)
            state, reading, _ = seat.agree(state, reading, decide(state, reading), read)
            found[pool.pool] = Inputs(pool, state.policy, state.observed, state.memory, reading)
        due = coordinator.wanted()
    return [found[pool.pool] for pool, _, _ in pools]
