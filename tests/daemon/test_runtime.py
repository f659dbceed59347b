"""Config reloads and probes."""

import time

import pytest

from clusterman.core.offerings import Market
from clusterman.daemon import runtime
from clusterman.errors import ObservationError
from clusterman.simulator.instance_types import SimulatedType
from tests.support import receivers
from tests.support.builders import *
from tests.support.daemon import lease, slow_signals
from tests.support.lab.processes import wait_for


def test_a_changed_file_is_loaded_and_starts_a_cycle(start):
    daemon = start(pool(0))
    daemon.run_for(5)
    daemon.configure(scaling_limits={"min_capacity": 2}, autoscale_signal={"period_minutes": 5})
    daemon.run_for(5)
    assert desired(daemon.world) == [2]
    assert daemon.gauge("period_seconds") == 300


def test_sighup_with_no_change_starts_no_cycle(start, caplog):
    caplog.set_level("INFO", "clusterman")
    daemon = start(pool(0))
    daemon.run_for(5)
    daemon.loop.reload()
    daemon.run_for(5)
    assert caplog.text.count("reloaded the config, which has not changed") == 1
    assert daemon.cycle_times() == [0]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda daemon: daemon.configure(autoscaling={"setpoint": 70}), "setpoint"),
        (lambda daemon: daemon.pool_file.unlink(), "default.kubernetes"),
        (lambda daemon: daemon.configure(storage={"backend": "kubernetes"}), "needs a restart"),
    ],
    ids=["bad value", "deleted", "needs a restart"],
)
def test_a_bad_file_raises_an_alert_and_the_last_good_config_stays(start, caplog, damage, words):
    daemon = start(pool(0))
    daemon.run_for(5)
    damage(daemon)
    daemon.run_for(5)
    assert words in caplog.text
    assert daemon.gauge("alert", alert="bad_config") == 1
    assert daemon.runtime.unready() is None
    daemon.add_pod()
    daemon.run_for(1)
    assert desired(daemon.world) == [1]
    daemon.configure()
    daemon.run_for(5)
    assert daemon.gauge("alert", alert="bad_config") == 0


def half_written(daemon, digits):
    daemon.pool_file.write_text("resource_groups: [{asg: {name: a}}]\nscaling_limits:\n  max_capacity: " + digits)


@pytest.mark.parametrize("sighup", [False, True])
def test_a_file_is_not_loaded_while_it_is_being_written(start, sighup):
    daemon = start(pool(0))
    daemon.run_for(5)
    for digits in ("1", "10", "100"):
        half_written(daemon, digits)
        if sighup:
            daemon.loop.reload()
        daemon.run_for(1.5)
    daemon.run_for(5)
    assert [record.max_capacity for record in daemon.records()[1:]] == [100]


def test_a_file_that_changes_during_the_load_is_loaded_again(start, monkeypatch):
    daemon = start(pool(0))
    daemon.run_for(5)
    load = daemon.runtime._load

    def load_during_a_write():
        monkeypatch.setattr(daemon.runtime, "_load", load)
        half_written(daemon, "1")
        settings = load()
        half_written(daemon, "100")
        return settings

    monkeypatch.setattr(daemon.runtime, "_load", load_during_a_write)
    daemon.loop.reload()
    daemon.run_for(10)
    assert [record.max_capacity for record in daemon.records()[1:]] == [100]


def test_a_change_between_the_first_load_and_the_watch_is_found(start, monkeypatch, tmp_path):
    watch = runtime.FileWatch

    def change_then_watch(files, elapsed):
        text = "{resource_groups: [{asg: {name: a}}], scaling_limits: {min_capacity: 2}}"
        (tmp_path / "simulated/default.kubernetes").write_text(text)
        return watch(files, elapsed)

    monkeypatch.setattr(runtime, "FileWatch", change_then_watch)
    daemon = start(pool(0))
    daemon.run_for(5)
    assert desired(daemon.world) == [2]


def test_a_clock_step_sends_no_early_reminder(start, monkeypatch):
    with receivers.webhook() as hook:
        daemon = start(pool(1), alerts={"webhook_url": hook.url}, scaling_limits={"max_capacity": 1})
        add_pending(daemon.world, 3, 5)
        daemon.run_for(1)
        stepped = time.time() + 86400
        monkeypatch.setattr(time, "time", lambda: stepped)
        daemon.run_for(60)
        daemon.world.cluster.pending.clear()
        daemon.run_for(60)
        wait_for(lambda: hook.received and hook.received[-1]["status"] == "resolved", "the last post")
    assert [alert["status"] for alert in hook.received] == ["firing", "resolved"]


def test_an_unexpected_error_fails_readiness_until_a_periodic_cycle_works(start, monkeypatch):
    daemon = start(pool(0))
    daemon.run_for(1)
    with monkeypatch.context() as patch:
        patch.setattr("clusterman.planner.decide.remove_orphans", lambda *_: 1 / 0)
        daemon.run_for(60)
        daemon.add_pod()
        daemon.run_for(1)
    assert desired(daemon.world) == [1]
    assert "ZeroDivisionError" in daemon.runtime.unready()
    assert daemon.gauge("errors_total", kind="cycle_crashed") == 1
    daemon.run_for(60)
    assert daemon.runtime.unready() is None


def test_a_periodic_cycle_that_never_ends_fails_the_liveness_probe(start):
    daemon = start(pool(1))
    daemon.delay_of = slow_signals(10_000)
    daemon.run_for(100)
    assert daemon.runtime.unhealthy() is None
    daemon.run_for(500)
    assert "no progress" in daemon.runtime.unhealthy()


def test_the_webhook_receives_a_bad_config_and_its_fix(start):
    with receivers.webhook() as hook:
        daemon = start(pool(0), alerts={"webhook_url": hook.url})
        daemon.pool_file.write_text("[")
        daemon.run_for(5)
        daemon.configure(alerts={"webhook_url": hook.url})
        daemon.run_for(5)
        wait_for(lambda: len(hook.received) == 2, "two posts")
    assert [alert["status"] for alert in hook.received] == ["firing", "resolved"]


@pytest.mark.parametrize("leading", [True, False])
def test_readiness_follows_the_latest_observation(start, monkeypatch, leading):
    def refuse():
        raise ObservationError("the API server is down")

    daemon = start(pool(1), elector=lease(leading=leading))
    assert daemon.runtime.unready() == "the pool has not been observed yet"
    daemon.run_for(1)
    assert daemon.runtime.unready() is None
    with monkeypatch.context() as patch:
        patch.setattr(daemon.world.cluster, "cluster", refuse)
        daemon.run_for(60)
    assert "could not" in daemon.runtime.unready()
    assert daemon.runtime.unhealthy() is None
    daemon.run_for(60)
    assert daemon.runtime.unready() is None


def test_a_stuck_loop_fails_both_probes(start):
    daemon = start(pool(1))
    daemon.run_for(1)
    daemon.world.sleep(600)
    assert "no progress" in daemon.runtime.unhealthy()
    assert "no progress" in daemon.runtime.unready()


def test_a_launch_that_falls_short_starts_a_growth_cycle(start):
    world, kind = World(), SimulatedType("small", size(4), price=0.1, spot_price=0.03)
    group = world.add_direct_group("a", [kind], zones=("z",), markets=tuple(Market), stock={"small/z/spot": 0})
    daemon = start(world)
    daemon.run_for(5)
    daemon.add_pod()
    daemon.run_for(2)
    assert [instance.market for instance in group.alive] == [Market.ON_DEMAND]
