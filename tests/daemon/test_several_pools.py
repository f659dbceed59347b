"""One process for several pools, with its real threads."""

import re
import threading
from unittest import mock

import pytest
from prometheus_client import generate_latest

from clusterman.config import watching
from clusterman.core.record import PoolId
from clusterman.daemon import left_out, loop, roster, runtime
from clusterman.daemon.runtime import Runtime
from clusterman.errors import ConfigError, ObservationError
from clusterman.planner.cluster import board
from clusterman.wiring.host_lock import sole_writer
from tests.support import receivers
from tests.support.builders import *
from tests.support.in_process import records
from tests.support.lab.processes import wait_for
from tests.support.several import Estate


def at_least(nodes):
    return {"scaling_limits": {"min_capacity": nodes}}


def until(condition):
    wait_for(condition, "the daemon", 30, every=0.01)


@pytest.fixture
def estate(tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "QUIET_SECONDS", 0.1)
    monkeypatch.setattr(watching, "_READ_EVERY_SECONDS", 0)
    monkeypatch.setattr(loop, "_LONGEST_PAUSE_SECONDS", 0.03)
    monkeypatch.setattr(runtime, "_SETTLING_POLL_SECONDS", 0.03)
    monkeypatch.setattr(roster, "_LOOK_EVERY_SECONDS", 0)
    monkeypatch.setattr(left_out, "_RETRY_SECONDS", 0.1)
    estate = Estate(tmp_path)
    estate.add_pool("ci", **at_least(1))
    estate.add_pool("web", **at_least(2))
    with estate.connected():
        yield estate


def test_each_pool_keeps_its_gauges_and_each_name_is_declared_once(estate):
    with estate.daemon() as daemon:
        until(lambda: [daemon.gauge("autoscaler_applied_capacity", pool) for pool in ("ci", "web")] == [1, 2])
        declared = re.findall(r"# TYPE (\S+)", generate_latest(daemon.registry).decode())
    assert len(declared) == len(set(declared))


def test_only_the_named_pools_run(estate):
    estate.add_pool("gpu", **at_least(1))
    with estate.daemon(["gpu", "web"]) as daemon:
        assert daemon.running() == ["gpu", "web"]


def test_a_broken_file_raises_its_pools_alert_and_the_pool_starts_once_it_is_fixed(estate):
    estate.file("ci").write_text("[")
    with estate.daemon() as daemon:
        until(lambda: daemon.supervisor.unready() is None)
        assert estate.desired() == {"ci": 0, "web": 2}
        assert daemon.gauge("alert", "ci", alert="bad_config") == 1
        assert "ci.kubernetes" in daemon.overview.render()
        estate.configure("ci", **at_least(3))
        until(lambda: estate.desired()["ci"] == 3)
        assert daemon.gauge("alert", "ci", alert="bad_config") == 0


def test_a_pool_that_is_left_out_alerts_until_its_file_is_fixed(estate):
    estate.file("ci").write_text("[")
    with receivers.webhook() as hook, receivers.sensu() as sensu:
        address = {"sensu_host": "127.0.0.1", "sensu_port": sensu.port}
        estate.configure_service(alerts={"webhook_url": hook.url}, sensu_config=[address])

        def statuses():
            checks = (check for check in sensu.received if check["name"] == "clusterman_bad_config")
            return [check["status"] for check in checks if check["source"] == "prod_ci"]

        with estate.daemon():
            until(lambda: hook.received and statuses())
            assert statuses() == [2]
            estate.configure("ci")
            until(lambda: hook.received[1:] and statuses()[-1] == 0)
    assert [(each["pool"], each["alert"], each["status"]) for each in hook.received] == [
        ("ci", "bad_config", "firing"),
        ("ci", "bad_config", "resolved"),
    ]


def test_a_read_that_hangs_from_the_start_does_not_hold_back_growth_for_a_period(estate, monkeypatch):
    estate.configure_service(cluster_limits={"max_cpus": 100})
    estate.configure("web", pool_priority=1)
    estate.add_pending(3)
    release, groups = threading.Event(), estate.worlds["ci"].cloud.groups
    monkeypatch.setattr(estate.worlds["ci"].cloud, "groups", lambda: release.wait(60) and groups())
    monkeypatch.setattr(board, "_START_SECONDS", 0.3)
    with estate.daemon():
        try:
            until(lambda: estate.desired()["web"] == 1)
        finally:
            release.set()


def test_it_does_not_start_if_no_pool_can(estate):
    for name in estate.worlds:
        estate.file(name).write_text("[")
    with pytest.raises(ConfigError, match=r"ci\.kubernetes"), estate.daemon():
        pass


def test_pools_come_and_go_with_their_files(estate):
    with estate.daemon() as daemon:
        estate.add_pool("gpu", **at_least(1))
        estate.file("ci").unlink()
        estate.file(".#web").write_text("an editor's lock")
        until(lambda: daemon.running() == ["gpu", "web"] and estate.desired()["gpu"] == 1)
        assert daemon.gauge("leader", "ci") is None
        assert not daemon.supervisor.roster.left_out
        with sole_writer(estate.directory / "state", PoolId("prod", "ci"), elected=False):
            pass


def test_if_every_file_is_gone_the_pools_keep_their_last_config(estate):
    with estate.daemon() as daemon:
        (estate.directory / "prod").rename(estate.directory / "elsewhere")
        until(lambda: all(daemon.gauge("alert", name, alert="bad_config") for name in estate.worlds))
        assert daemon.running() == ["ci", "web"]


def test_a_pool_is_left_to_its_own_daemon_until_that_one_stops(estate):
    lock = sole_writer(estate.directory / "state", PoolId("prod", "ci"), elected=False)
    lock.__enter__()
    with estate.daemon() as daemon:
        until(lambda: estate.desired()["web"] == 2)
        assert "is already scaling" in daemon.overview.render()
        assert estate.desired()["ci"] == 0
        lock.__exit__(None, None, None)
        until(lambda: estate.desired()["ci"] == 1)


def test_a_read_that_hangs_delays_no_other_pool(estate, monkeypatch):
    with estate.daemon() as daemon:
        until(lambda: daemon.latest("ci") and daemon.latest("web"))
        hanging, release = threading.Event(), threading.Event()

        def hang():
            hanging.set()
            release.wait(60)
            raise ObservationError("timed out")

        monkeypatch.setattr(estate.worlds["ci"].cloud, "groups", hang)
        estate.configure("ci", **at_least(5))
        try:
            until(hanging.is_set)
            estate.configure("web", **at_least(4))
            until(lambda: estate.desired()["web"] == 4)
        finally:
            release.set()
        until(lambda: not daemon.latest("ci").ok)
        assert daemon.supervisor.unready() is None


def test_a_bug_that_ends_one_pools_loop_restarts_only_that_pool(estate, monkeypatch, caplog):
    advance, failures = Runtime.advance, [ZeroDivisionError()]

    def fail_once(pool):
        if pool.settings.pool.pool == "ci" and failures:
            raise failures.pop()
        return advance(pool)

    monkeypatch.setattr(Runtime, "advance", fail_once)
    with estate.daemon() as daemon:
        web = daemon.supervisor.roster.running[PoolId("prod", "web")]
        until(lambda: "unexpected ZeroDivisionError" in caplog.text and daemon.running() == ["ci", "web"])
        assert daemon.supervisor.roster.running[PoolId("prod", "web")] is web


def test_the_page_shows_a_name_as_text_and_links_to_each_pool(estate):
    estate.add_pool("<b>")
    with estate.daemon() as daemon:
        until(lambda: daemon.latest("web"))
        assert '<a href="pools/%3Cb%3E">&lt;b&gt;</a>' in daemon.overview.render()
        assert "target 0 to 2" in daemon.overview.render_pool("web")
        assert daemon.overview.render_pool("other") is None


def test_once_prints_a_record_for_each_pool(estate):
    printed = records(estate("autoscale", "--all-pools", "--once", "--json"))
    assert [(record["pool"], record["applied_target"]) for record in printed] == [("ci", 1), ("web", 2)]


def test_once_scales_the_other_pools_and_fails_if_one_is_broken(estate):
    estate.file("ci").write_text("[")
    assert estate("autoscale", "--all-pools", "--once").exit_code == 1
    assert estate.desired() == {"ci": 0, "web": 2}


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--pool", "web", "--all-pools"], "contradict"), (["--pool", "web", "--pool", "cj"], "has no pool cj")],
)
def test_a_wrong_choice_of_pools_changes_nothing(estate, flags, words):
    result = estate("autoscale", "--once", *flags)
    assert words in (result.error or result.output)
    assert estate.desired() == {"ci": 0, "web": 0}


def test_all_pools_wins_over_the_variable(estate):
    assert len(records(estate("autoscale", "--all-pools", "--once", "--json", env={"CMAN_POOL": "web"}))) == 2


@pytest.fixture
def empty(estate):
    """Three pools at zero. `web` has the highest priority, and only `big` holds a pod of 6 cpus."""
    estate.configure("ci")
    estate.configure("web", pool_priority=1, scaling_limits={"max_capacity": 1})
    estate.add_pool("big", cpus=8, pool_priority=-1)
    return estate


def test_a_new_pod_wakes_only_the_pool_that_buys_for_it(empty):
    with empty.daemon() as daemon:
        until(lambda: all(map(daemon.latest, empty.worlds)))
        daemon.pod_arrived(*empty.add_pending(3))
        until(lambda: daemon.latest("web").growth_only)
        assert empty.desired() == {"ci": 0, "web": 1, "big": 0}
        assert not daemon.latest("ci").growth_only


def test_a_pod_that_waited_for_the_start_is_bought_for_once(empty):
    empty.add_pending(3)
    with empty.daemon() as daemon:
        until(lambda: all(map(daemon.latest, empty.worlds)) and empty.desired()["web"])
    assert empty.desired() == {"ci": 0, "web": 1, "big": 0}


def test_a_paused_pool_hands_its_pod_to_the_next(empty):
    assert empty("disable", "--pool", "web").exit_code == 0
    empty.add_pending(3)
    with empty.daemon():
        until(lambda: empty.desired()["ci"])
    assert empty.desired() == {"ci": 1, "web": 0, "big": 0}


def test_the_page_gives_each_pools_reason_for_a_pod_that_none_takes(empty):
    empty.file("big").write_text("[")
    empty.add_pending(6)
    with empty.daemon() as daemon:
        until(lambda: "Pods that no pool takes" in daemon.overview.render())
        assert "<b>big</b>: the pool is left out" in daemon.overview.render()


def test_the_clusters_limits_are_gauges(estate):
    estate.configure_service(cluster_limits={"max_cpus": 100})
    with estate.daemon() as daemon:
        until(lambda: daemon.cluster_gauge("cluster_usage", limit="cpus") == 12)
        assert daemon.cluster_gauge("cluster_limit", limit="cpus") == 100


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_once_buys_for_each_pod_once_and_the_next_pool_takes_over_at_a_limit(empty, flags):
    empty.add_pending(3, 3, 6)
    printed = records(empty("autoscale", "--all-pools", "--once", "--json", *flags))
    assert {record["pool"]: record["applied_target"] for record in printed} == {"ci": 1, "web": 1, "big": 1}


def test_a_daemon_of_some_pools_warns_of_another_pool_that_takes_the_same_pods(empty, caplog):
    empty.configure("big", claim_unlabelled_pods=False)
    with empty.daemon(["web"]):
        until(lambda: "--all-pools" in caplog.text)
    assert "ci can take the same pods as web" in caplog.text


def test_a_daemon_of_all_pools_warns_only_of_a_pool_that_another_process_has(empty):
    with empty.daemon() as daemon:
        until(lambda: all(map(daemon.latest, empty.worlds)))
        assert "same pods" not in daemon.overview.render()
    with sole_writer(empty.directory / "state", PoolId("prod", "ci"), elected=False), empty.daemon() as daemon:
        until(lambda: "ci can take the same pods as web" in daemon.overview.render())


def test_a_new_pod_is_bought_for_while_the_first_signal_of_every_pool_hangs(empty):
    hung = {"type": "command", "timeout_seconds": 600, "parameters": {"command": ["sleep", "600"]}}
    for name in ("ci", "big"):
        empty.file(name).unlink()
    empty.configure("web", autoscale_signal=hung)
    with empty.daemon() as daemon:
        until(lambda: daemon.supervisor.roster.running[PoolId("prod", "web")].runtime.periodic_running)
        until(lambda: not daemon.supervisor.coordinator.absent())
        daemon.pod_arrived(*empty.add_pending(3))
        until(lambda: empty.desired()["web"] == 1)


def test_a_new_pod_wakes_a_pool_whose_last_read_failed(empty, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(empty.worlds["big"].cloud, "groups", mock.Mock(side_effect=ObservationError("throttled")))
        with empty.daemon() as daemon:
            until(lambda: all(map(daemon.latest, empty.worlds)))
            patch.undo()
            daemon.pod_arrived(*empty.add_pending(6))
            until(lambda: empty.desired()["big"] == 1)


def test_a_signal_that_hangs_delays_neither_another_pool_nor_its_own_pods(empty):
    hung = {"type": "command", "timeout_seconds": 600, "parameters": {"command": ["sleep", "600"]}}
    empty.configure("web", pool_priority=1, autoscale_signal=hung)
    with empty.daemon() as daemon:
        until(lambda: daemon.latest("ci") and daemon.latest("big"))
        for pod in empty.add_pending(3, 6):
            daemon.pod_arrived(pod)
        until(lambda: empty.desired() == {"ci": 0, "web": 1, "big": 1})
