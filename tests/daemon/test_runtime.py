"""Config reloads and probes."""

import pytest

from clusterman.errors import ObservationError
from tests.support import receivers
from tests.support.builders import *
from tests.support.daemon import lease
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
