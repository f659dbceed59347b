"""A quick slice of the fault runs, and proof that each of their checks can fail."""

import itertools
import logging

import pytest
from msgspec import structs

from clusterman.actions.drain import CancelDrain, Drain
from clusterman.actions.resize import RemoveScaleInProtection
from clusterman.actions.termination import Termination
from clusterman.actions.termination_log import TerminationLog
from clusterman.core.disruption import DisruptionPolicy
from clusterman.core.launches import Launches
from clusterman.core.memory import Memory
from clusterman.core.plan import Result
from clusterman.core.replacements import Stage
from clusterman.core.zones import ZoneRule
from clusterman.cycle.journal import Journal
from clusterman.cycle.memory_keeper import MemoryKeeper
from clusterman.errors import ObservationError, StorageError, UnconfirmedError
from clusterman.planner.consolidation import command
from clusterman.planner.ledger.budgets import Budgets
from clusterman.planner.ledger.surplus import Surplus
from clusterman.planner.pool import health
from clusterman.pool_manager import PoolManager
from clusterman.simulator.cloud import SimulatedGroup
from clusterman.simulator.cluster import SimulatedCluster
from itests import chaos
from itests.chaos import disturbances, upkeep


@pytest.fixture(autouse=True)
def _no_logs():
    """Every run logs many expected errors, and capturing them is slow."""
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("seed", range(60))
def test_a_run_has_no_violation(seed):
    assert chaos.run(seed).violations == []


@pytest.mark.parametrize("seed", range(5))
def test_a_run_with_prices_has_no_violation(seed):
    assert chaos.run(seed, with_prices=True).violations == []


@pytest.mark.parametrize("seed", range(6))
def test_a_run_with_failing_nodes_and_drift_has_no_violation(seed):
    assert chaos.run(seed, with_prices=seed % 3 == 0, with_upkeep=True).violations == []


def test_a_run_with_single_evictions_has_no_violation():
    run = chaos.run(99, with_prices=True, storm_minutes=20)
    assert run.counts["single evictions planned"]
    assert run.violations == []


def test_a_seed_always_gives_the_same_run():
    assert chaos.run(1).counts == chaos.run(1).counts


def is_caught(words, first=0, **kind):
    """`first` is a seed that has found the fault before, which saves time."""
    seeds = range(first, first + 150)
    return any(words in violation for seed in seeds for violation in chaos.run(seed, **kind).violations)


def often(monkeypatch, disturbance, per_hour=30):
    """A fault that needs a coincidence is then found in a few runs."""
    monkeypatch.setitem(disturbances.DISTURBANCES, disturbance, per_hour)


def test_a_drain_that_does_not_wait_for_its_pods_is_caught(monkeypatch):
    monkeypatch.setattr(Drain, "_read_node", lambda self, real=Drain._read_node: structs.replace(real(self), pods=()))
    assert is_caught("we terminated")


def test_a_termination_without_a_last_read_of_the_node_is_caught(monkeypatch):
    monkeypatch.setattr(Drain, "_check_node", lambda self, instance, forced: None)
    often(monkeypatch, disturbances.bind_a_pod_directly)
    assert is_caught("while it ran default/job")


def test_a_removal_that_unbalances_the_zones_is_caught(monkeypatch):
    monkeypatch.setattr(ZoneRule, "stays_balanced_without", lambda self, counts, zone: True)
    assert is_caught("because of us, AWS's rebalance")


def test_letting_aws_choose_the_instance_is_caught(monkeypatch):
    def lower(self, *, decrement):
        cloud, removal = self._context.cloud, self._removal
        cloud.set_desired(removal.group, max(cloud.group(removal.group).desired - removal.weight, 0))

    monkeypatch.setattr(Termination, "_send", lower)
    assert is_caught("because of us, AWS's scale-in")


def test_a_drain_timeout_on_the_wall_clock_is_caught(monkeypatch):
    monkeypatch.setattr("clusterman.actions.context.elapsed_time", lambda clock: clock.now)
    often(monkeypatch, disturbances.step_the_clock)
    assert is_caught("we forced the drain")


def test_evicting_a_protected_pod_is_caught(monkeypatch):
    for module in ("actions.drain", "planner.scale_down.safety"):
        monkeypatch.setattr(f"clusterman.{module}.protection_of", lambda *_: None)
    assert is_caught("we removed the protected pod")


def test_deleting_pods_past_their_budget_is_caught(monkeypatch):
    monkeypatch.setattr(Budgets, "over_disruptions", lambda *_, **__: None)
    monkeypatch.setattr(SimulatedCluster, "evict", lambda self, pod: self.kill(pod) or True)
    assert is_caught("broke the disruption budget")


def test_sending_an_unconfirmed_termination_again_is_caught(monkeypatch):
    def send_until_confirmed(self, *, decrement):
        try:
            self._context.cloud.terminate(self._removal.group, self._removal.instance_id, decrement=decrement)
        except UnconfirmedError:
            send_until_confirmed(self, decrement=decrement)

    monkeypatch.setattr(Termination, "_send", send_until_confirmed)
    assert is_caught("decremented 2 times")


def test_treating_an_unreachable_store_as_empty_is_caught(monkeypatch):
    def load(self, store, align, real=MemoryKeeper.load):
        try:
            return real(self, store, align)
        except StorageError:
            self.current, self._may_save = Memory(), True
            raise

    monkeypatch.setattr(MemoryKeeper, "load", load)
    often(monkeypatch, disturbances.fail_the_store, 6)
    assert is_caught("we scaled down")


def test_a_scale_down_delay_on_the_wall_clock_is_caught(monkeypatch):
    monkeypatch.setattr(PoolManager, "align", lambda self, memory: (memory, self.clock.now()))
    often(monkeypatch, disturbances.step_the_clock, 6)
    assert is_caught("we scaled down")


def test_scale_in_protection_that_is_never_removed_is_caught(monkeypatch):
    monkeypatch.setattr(RemoveScaleInProtection, "_step", lambda self: self._outcome(Result.DONE, "skipped"))
    often(monkeypatch, disturbances.fail_launches, 10)
    assert is_caught("we left our scale-in protection")


def test_a_failed_read_of_tags_that_stops_growth_is_caught(monkeypatch):
    def observe(self, real=PoolManager.observe):
        groups, cluster = real(self)
        if doubts := [group.doubt for group in groups if group.doubt]:
            raise ObservationError(doubts[0])
        return groups, cluster

    monkeypatch.setattr(PoolManager, "observe", observe)
    often(monkeypatch, disturbances.fail_a_read, 10)
    assert is_caught("got no launch in two cycles")


def test_draining_on_although_termination_is_denied_is_caught(monkeypatch):
    monkeypatch.setattr(Drain, "_give_up", lambda self, error: self._undo(Result.FAILED, str(error)))
    monkeypatch.setattr(TerminationLog, "refusal_after", lambda self, group, time: None)
    often(monkeypatch, disturbances.deny_termination)
    assert is_caught("evicted again and again")


def test_a_taint_that_is_never_removed_is_caught(monkeypatch):
    monkeypatch.setattr(CancelDrain, "_step", lambda self: self._outcome(Result.DONE, "skipped"))
    assert is_caught("did not converge")


def test_a_launch_that_is_sent_before_it_is_stored_is_caught(monkeypatch):
    def save_memory(self, memory, real=Journal.save_memory):
        real(self, structs.replace(memory, launches=Launches()))

    monkeypatch.setattr(Journal, "save_memory", save_memory)
    assert is_caught("a launch that was not in the store", with_prices=True)


def test_a_token_that_is_used_for_another_request_is_caught(monkeypatch):
    monkeypatch.setattr("clusterman.planner.launches._tokens", lambda pool, *_: map(str, itertools.count()))
    assert is_caught("with other parameters", with_prices=True)


def test_forgetting_the_instances_that_are_not_listed_yet_is_caught(monkeypatch):
    monkeypatch.setattr("clusterman.planner.pool.state.with_upcoming", lambda group, launches, now: group)
    assert is_caught("a decision counted", 3, with_prices=True)


def test_asking_again_for_an_offering_that_fell_short_is_caught(monkeypatch):
    monkeypatch.setattr("clusterman.core.memory._avoiding", lambda group, report, now: group)
    often(monkeypatch, disturbances.fall_short)
    assert is_caught("had just fallen short", with_prices=True)


def test_a_replacement_that_drains_before_its_new_nodes_are_ready_is_caught(monkeypatch):
    def launch(ledger, replacement, real=command.launch):
        started = real(ledger, replacement)
        return started and structs.replace(started, stage=Stage.DRAINING, draining_since=ledger.pool.now)

    monkeypatch.setattr(command, "launch", launch)
    assert is_caught("before there was room", 14, with_prices=True)


def test_a_replacement_that_never_ends_is_caught(monkeypatch):
    monkeypatch.setattr(command, "follow_drains", lambda ledger, replacement, turns: replacement)
    assert is_caught("a replacement is still open", with_prices=True)


def test_an_empty_instance_that_is_never_removed_is_caught(monkeypatch):
    monkeypatch.setattr(Surplus, "includes", lambda self, member: False)
    assert is_caught("is empty and not needed", 3, with_prices=True)


def test_giving_up_a_node_as_soon_as_it_is_down_is_caught(monkeypatch):
    monkeypatch.setattr(
        health.Health,
        "given_up",
        lambda self, member: (member.node and member.node.conditions and member.node.outage) or None,
    )
    often(monkeypatch, upkeep.fail_a_node, 10)
    assert is_caught("up after only", with_upkeep=True)


def test_giving_up_a_node_whose_pods_are_not_deleted_is_caught(monkeypatch):
    monkeypatch.setattr("clusterman.core.pods.Pod.is_overdue", lambda self, now: True)
    often(monkeypatch, upkeep.fail_a_node, 5)
    assert is_caught("although its pods may be running", 21, with_upkeep=True)


def test_repair_during_a_zone_outage_is_caught(monkeypatch):
    monkeypatch.setattr(health, "_why_many", lambda *_: None)
    often(monkeypatch, upkeep.lose_a_zone, 10)
    assert is_caught("during the outage of", 8, with_upkeep=True)


def test_a_dead_node_that_is_kept_for_ever_is_caught(monkeypatch):
    monkeypatch.setattr(health.Health, "given_up", lambda self, member: None)
    monkeypatch.setattr(health.Patient, "due", False)
    assert is_caught("has failed, and was never replaced", with_upkeep=True)


def test_drift_that_is_never_rolled_is_caught(monkeypatch):
    monkeypatch.setattr("clusterman.planner.scale_down.recycling.causes._drifts", lambda pool, members: ())
    often(monkeypatch, upkeep.change_the_image, 10)
    assert is_caught("has drifted, and was never replaced", 19, with_upkeep=True)


def test_a_drain_outside_its_windows_is_caught(monkeypatch):
    monkeypatch.setattr(DisruptionPolicy, "closed_until", lambda self, cause, now: None)
    assert is_caught("outside its windows", with_upkeep=True)


def test_more_drains_than_the_budget_allows_are_caught(monkeypatch):
    monkeypatch.setattr("clusterman.planner.scale_down.recycling.marking.most_marks", lambda pool: 100)
    often(monkeypatch, upkeep.change_the_image, 10)
    assert is_caught("although disruption.max_nodes", 7, with_upkeep=True)


def test_shrinking_a_group_during_its_upgrade_is_caught(monkeypatch):
    def describe(self, real=SimulatedGroup._describe):
        return structs.replace(real(self), upgrading=None, cannot_shrink=None)

    monkeypatch.setattr(SimulatedGroup, "_describe", describe)
    often(monkeypatch, upkeep.upgrade, 10)
    assert is_caught("during its upgrade", with_upkeep=True)


def test_removing_what_capacity_rebalancing_has_launched_is_caught(monkeypatch):
    monkeypatch.setattr("clusterman.planner.pool.group_state.newcomers_in", lambda *_: [])
    often(monkeypatch, upkeep.rebalance_capacity, 10)
    assert is_caught("which Capacity Rebalancing had just launched", with_upkeep=True)
