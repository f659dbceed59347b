"""Choosing the few pods whose eviction from a node that stays would make its stranded cpu or memory usable.

A node that is out of memory cannot use its idle cpus. Without one memory-heavy pod, it has room for many others.
"""

from typing import Final

from clusterman.core.resources import CPU, MEMORY, PODS
from clusterman.planner.cheapest.problem import Candidate, Problem
from clusterman.planner.fit.prediction import Mover, bulk_of

_MOST_FROM_A_NODE: Final = 8
_MOST_PODS: Final = 24


def pods_in_the_way(problem: Problem) -> tuple[Mover, ...]:
    """In the order of eviction."""
    movers = [mover for candidate in problem.candidates for mover in candidate.movers]
    rates = [kind.price / bulk for kind in problem.kinds if (bulk := bulk_of(*kind.room[:2]))]
    cpu, memory = sum(mover.kind.cpu for mover in movers), sum(mover.kind.memory for mover in movers)
    if not (rates and cpu and memory):
        return ()
    mean = cpu / len(movers), memory / len(movers)
    gains = [each for candidate in problem.candidates for each in _gains(candidate, mean, min(rates))]
    gains.sort(key=lambda each: (-each[0], each[1].turn))
    return tuple(sorted((mover for _, mover in gains[:_MOST_PODS]), key=lambda mover: mover.turn))


def _gains(candidate: Candidate, mean: tuple[float, float], rate: float) -> list[tuple[float, Mover]]:
    """`mean` is the size of the mean pod, and `rate` the best price of a unit of bulk."""
    cpu, memory, pods = (candidate.bin.free.get(name, 0) for name in (CPU, MEMORY, PODS))
    left, found = list(candidate.movable), list[tuple[float, Mover]]()

    def usable(cpu: int, memory: int) -> float:
        return min(cpu / mean[0], memory / mean[1], pods + len(found) + 1) * bulk_of(*mean)

    def gain(mover: Mover) -> float:
        kind = mover.kind
        opened = usable(cpu + kind.cpu, memory + kind.memory) - usable(cpu, memory)
        return (opened - bulk_of(kind.cpu, kind.memory)) * rate - candidate.movable[mover]

    while left and len(found) < _MOST_FROM_A_NODE and gain(best := max(left, key=gain)) > 0:
        found.append((gain(best), best))
        left.remove(best)
        cpu, memory = cpu + best.kind.cpu, memory + best.kind.memory
    return found
