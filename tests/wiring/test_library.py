"""`clusterman.open_pool`, with a real config, store and lock. acceptance/test_library.py adds real adapters."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

import clusterman
from clusterman import ClustermanError, ConfigError, open_pool
from clusterman.wiring.adapters import Adapters
from clusterman.wiring.host_lock import sole_writer
from tests.support.builders import *
from tests.support.in_process import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Two nodes, both full, so the pool should grow to three."""
    site = Site(tmp_path, 2)
    site.configure(storage={"path": str(tmp_path / "state/clusterman.db")})
    run_on(site.world, nodes(site.world), 4)
    monkeypatch.setattr(Adapters, "cloud", site.world.cloud)
    monkeypatch.setattr(Adapters, "scheduler", site.world.cluster)
    return site


def daemon_lock(site, *, elected=False):
    return sole_writer(site.service_file.parent / "state", site.world.pool, elected=elected)


@pytest.mark.parametrize("kind", [str, Path])
def test_it_scales_the_pool(site, kind):
    with open_pool(kind(site.service_file), "prod", "web") as autoscaler:
        assert isinstance(autoscaler, clusterman.Autoscaler)
        assert autoscaler.run().ok
    assert desired(site.world) == [3]


def test_it_takes_a_directory_a_scheduler_and_overrides(site, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "prod").rename(tmp_path / "elsewhere/prod")
    (tmp_path / "elsewhere/prod/web.mesos").write_text("not: used")
    options = {
        "scheduler": "kubernetes",
        "directory": f"{tmp_path}/elsewhere",
        "overrides": ["autoscaling.setpoint=0.4"],
    }
    with open_pool(site.service_file, "prod", "web", **options) as autoscaler:
        assert autoscaler.dry_run().applied_target == 5


def test_a_signal_replaces_the_configured_one(site):
    with open_pool(site.service_file, "prod", "web", signal=Asks(cpus=11.2)) as autoscaler:
        assert autoscaler.dry_run().applied_target == 4


def test_a_mistake_is_reported_with_its_cause(site):
    with pytest.raises(ConfigError, match="did you mean prod"), open_pool(site.service_file, "prd", "web"):
        pass
    with pytest.raises(TypeError, match="a list"), open_pool(site.service_file, "prod", "web", overrides="a=1"):
        pass


@pytest.mark.parametrize("elected", [False, True])
def test_it_refuses_to_be_a_second_writer(site, elected):
    with daemon_lock(site, elected=elected), pytest.raises(ClustermanError, match="already scaling"):
        open_pool(site.service_file, "prod", "web").__enter__()


def test_a_daemon_cannot_start_while_it_is_open(site):
    with open_pool(site.service_file, "prod", "web"), pytest.raises(ClustermanError, match="already scaling"):
        daemon_lock(site).__enter__()


def test_a_dry_run_opens_beside_a_daemon_and_cannot_act(site):
    with daemon_lock(site), open_pool(site.service_file, "prod", "web", dry_run=True) as autoscaler:
        record = autoscaler.dry_run()
        with pytest.raises(ClustermanError, match="dry_run=True"):
            autoscaler.run()
        autoscaler.manager.apply(record, clusterman.DrainPolicy())
        autoscaler.manager.wait(10)
    assert record.applied_target == 3
    assert desired(site.world) == [2]


def test_everything_is_closed_on_exit_even_after_an_error(site, tmp_path):
    threads, opened = set(threading.enumerate()), []

    def fail_after_a_cycle():
        with open_pool(site.service_file, "prod", "web") as autoscaler:
            opened.append(autoscaler)
            autoscaler.run()
            assert (tmp_path / "state/clusterman.db-wal").exists()
            raise KeyError

    with pytest.raises(KeyError):
        fail_after_a_cycle()
    assert set(threading.enumerate()) <= threads
    assert not (tmp_path / "state/clusterman.db-wal").exists(), "SQLite removes it when the last connection closes"
    with daemon_lock(site), pytest.raises(ClustermanError, match="has been closed"):
        opened[0].run()


def test_it_never_imports_the_command_line_and_the_package_imports_no_client(site):
    script = f"""
import sys
import clusterman
print(sorted({{"boto3", "kubernetes", "numpy", "rich", "sqlite3", "yaml"}} & set(sys.modules)))
with clusterman.open_pool({str(site.service_file)!r}, "prod", "web"):
    print(sorted({{"boto3", "kubernetes", "clusterman.cli", "typer"}} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == ["[]", "['boto3', 'kubernetes']"]
