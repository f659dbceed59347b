import socket
import threading

import pytest

from clusterman.daemon.loop import Loop, Routine
from clusterman.daemon.schedule import Schedule
from clusterman.daemon.systemd import Systemd
from tests.support.builders import *
from tests.support.daemon import lease


def busy_pool():
    world = pool(1, join_seconds=600)
    run_on(world, nodes(world), 2.8)
    return world


def test_a_cycle_runs_at_the_start_and_then_every_period(start):
    daemon = start(busy_pool())
    daemon.run_for(130)
    assert daemon.cycle_times() == [0, 60, 120]


def test_missed_periods_are_not_made_up(start):
    daemon = start(busy_pool())
    daemon.run_for(1)
    daemon.world.sleep(299)
    daemon.run_for(70)
    assert daemon.cycle_times() == [0, 300, 360]


def test_pods_that_arrive_together_get_one_growth_cycle(start):
    daemon = start(busy_pool())
    daemon.run_for(10)
    daemon.add_pod()
    daemon.add_pod()
    daemon.run_for(1)
    assert desired(daemon.world) == [3]
    daemon.run_for(60)
    assert daemon.cycle_times(growth_only=True) == [10.5]
    assert daemon.cycle_times() == [0, 60]


@pytest.mark.parametrize(("pods", "first_cycle"), [(5, 11.1), (30, 13)])
def test_a_burst_of_pods_is_awaited_until_it_pauses_or_for_three_seconds(start, pods, first_cycle):
    daemon = start(busy_pool())
    daemon.run_for(10)
    for _ in range(pods):
        daemon.add_pod()
        daemon.run_for(0.15)
    daemon.run_for(5)
    assert daemon.cycle_times(growth_only=True)[0] == pytest.approx(first_cycle)


def oversized_pool():
    """Three nodes with one small pod each."""
    world = pool(3)
    deploy(world, "web", 0.1, 3, grace_seconds=20)
    return world


def test_a_pod_of_another_pool_starts_no_cycle(start):
    daemon = start(busy_pool())
    daemon.run_for(10)
    daemon.add_pod(labels={"clusterman.com/pool": "other"})
    daemon.run_for(5)
    assert daemon.cycle_times(growth_only=True) == []


def test_a_drain_advances_between_cycles(start):
    daemon = start(oversized_pool())
    daemon.run_for(1)
    assert desired(daemon.world) == [3]
    daemon.run_for(50)
    assert desired(daemon.world) == [1]
    assert daemon.cycle_times() == [0]


def test_a_dry_run_prints_each_plan_and_ignores_pod_arrivals(start):
    daemon = start(busy_pool(), dry_run=True)
    daemon.run_for(10)
    daemon.add_pod()
    daemon.run_for(60)
    assert [record.applied_target for record in daemon.printed] == [1, 2]
    assert desired(daemon.world) == [1]


def test_a_standby_changes_nothing_and_acts_as_soon_as_it_leads(start):
    elector = lease(leading=False)
    daemon = start(busy_pool(), elector=elector)
    daemon.add_pod()
    daemon.run_for(12)
    assert desired(daemon.world) == [1]
    assert daemon.runtime.unready() is None
    elector.leading = True
    daemon.run_for(1)
    assert daemon.cycle_times() == [12]
    assert desired(daemon.world) == [2]


def test_a_leader_that_loses_the_lease_stops_its_drain_and_clears_its_gauges(start):
    world, elector = oversized_pool(), lease(leading=True)
    daemon = start(world, elector=elector)
    daemon.run_for(1)
    assert tainted(world)
    elector.leading = False
    daemon.run_for(300)
    assert desired(world) == [3]
    assert daemon.gauge("autoscaler_applied_capacity") is None


def test_stop_wakes_the_loop_and_systemd_is_notified(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "n"))
    loop, ran = Loop(), threading.Event()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "n"))
        systemd.settimeout(5)
        thread = threading.Thread(target=loop.run, args=(Routine(ran.set, 3600), Systemd()), daemon=True)
        thread.start()
        assert ran.wait(5)
        loop.stop()
        thread.join(5)
        assert not thread.is_alive()
        assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"STOPPING=1"]


def test_pools_that_start_at_different_times_fall_into_step():
    schedules = {started: Schedule(60, origin=0) for started in (1, 29, 31)}
    for started, schedule in schedules.items():
        schedule.begin(started)
    assert [schedule.next_at() for schedule in schedules.values()] == [60, 60, 120]
