"""A slice of the fault runs with several pools, and proof that each of their checks can fail."""

import logging

import pytest

from clusterman.core.neighbours import Neighbours
from clusterman.cycle import coordinator
from clusterman.planner.cluster import board
from clusterman.planner.cluster.standings import Standings
from clusterman.planner.ledger.budgets import Budgets
from clusterman.planner.ledger.placements import Placements
from clusterman.simulator.shared_world import OwnGroups
from itests.chaos import several


@pytest.fixture(autouse=True)
def _no_logs():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("seed", range(2))
def test_a_run_has_no_violation(seed):
    assert several.run(seed).violations == []


def every_pool_gets_every_pod(patch):
    def join(seat, state):
        seat.announce(state)
        return state.among(Neighbours(pods=frozenset(pod.uid for pod in state.snapshot.cluster.pending)))

    patch.setattr(coordinator.Seat, "join", join)


def other_pools_are_not_counted(patch):
    patch.setattr(Standings, "total", lambda *arguments: 0)


def drains_are_not_limited(patch):
    patch.setattr(Budgets, "over_cluster", lambda *arguments: None)


def no_pool_takes_over(patch):
    patch.setattr(board.Board, "errand", lambda *arguments: None)


def room_is_not_checked(patch):
    patch.setattr(Placements, "reschedule", lambda *arguments: None)


def the_wrong_instance_is_terminated(patch):
    def terminate(cloud, group, instance, *, decrement):
        cloud._cloud.terminate(group, cloud._cloud.by_id[group].alive[0].id, decrement=decrement)

    patch.setattr(OwnGroups, "terminate", terminate)


FAULTS = [
    (every_pool_gets_every_pod, "on their way", 4),
    (other_pools_are_not_counted, "cpus, above the limit", 12),
    (drains_are_not_limited, "drained at once", 0),
    (room_is_not_checked, "there is room for", 0),
    (no_pool_takes_over, "still pending", 0),
    (room_is_not_checked, "still launched", 0),
    (the_wrong_instance_is_terminated, "while it ran", 0),
]


@pytest.mark.parametrize(("fault", "complaint", "first"), FAULTS, ids=[each[1] for each in FAULTS])
def test_a_check_finds_its_fault(fault, complaint, first, monkeypatch):
    """`first` is a seed that is known to show it, which saves time."""
    fault(monkeypatch)
    assert any(complaint in each for seed in range(first, first + 60) for each in several.run(seed).violations)
