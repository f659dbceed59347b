import subprocess
import sys

import msgspec
import pytest

from clusterman.config import schema
from clusterman.core.policy import Policy
from clusterman.operations.unused import ONLY_FOR_A_LIVE_POOL, ONLY_FOR_A_SIMULATION
from tests.support.in_process import Site, run

DEMAND = "time,cpus\n2026-03-01T08:00:00Z,4\n2026-03-01T08:10:00Z,4\n"


def test_every_top_level_key_is_used_by_a_plan_or_listed_as_unused():
    used = {"autoscaling", "scaling_limits", "autoscale_signal", "draining_enabled", "node_migration"}
    used |= {"safe_to_evict_key", "on_demand_prices", *Policy.__struct_fields__}
    keys = {field.name for field in msgspec.structs.fields(schema.PoolFile)}
    assert keys - used - {*ONLY_FOR_A_LIVE_POOL, *ONLY_FOR_A_SIMULATION} == set()


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        (["--set", "storage.records_days=3"], "--set storage has no effect on a plan"),
        (["--set", "draining={lifecycle_hooks: [a]}"], "--set draining.lifecycle_hooks has no effect"),
        (["--set", "autoscale_signal.period_minutes=5"], "--set autoscale_signal.period_minutes has no effect"),
        (["--set", "safe_to_evict_key=a"], "--set safe_to_evict_key has no effect on a snapshot"),
        (["--set", "autoscaling.setpoint_margin=0.1"], "no effect here: --set: autoscaling.setpoint_margin"),
        (["--scheduler", "mesos"], "--scheduler has no effect without --cluster"),
        (["--cluster-config-directory", "."], "--cluster-config-directory has no effect without --cluster"),
    ],
)
def test_plan_warns_of_what_it_cannot_use(tmp_path, arguments, warning):
    Site(tmp_path, 1)("snapshot", "-o", tmp_path / "s.json")
    assert warning in run("plan", "--from", tmp_path / "s.json", *arguments).stderr


def test_plan_does_not_warn_of_what_it_uses(tmp_path):
    Site(tmp_path, 1)("snapshot", "-o", tmp_path / "s.json")
    arguments = ("--from", tmp_path / "s.json", "--set", "draining.force_terminate=true")
    assert run("plan", *arguments, env={"CMAN_SCHEDULER": "kubernetes"}).stderr == ""


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        (["status", "--json", "--only-idle"], "--only-idle has no effect with --json"),
        (["snapshot", "-o", "-", "--set", "simulation.groups=[{cpus: 1}]"], "--set simulation has no effect"),
        (["signal", "test", "--set", "simulation.groups=[{cpus: 1}]"], "--set simulation has no effect"),
    ],
)
def test_a_command_on_a_live_pool_warns(tmp_path, arguments, warning):
    assert warning in Site(tmp_path, 1)(*arguments).stderr


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        (["--set", "on_demand_prices={m5.large: 1}"], "--set on_demand_prices has no effect in a simulation"),
        (["--set", "simulation.groups=[{cpus: 1}]"], "--set simulation has no effect with --node"),
        (["--query", "cpus=up"], "--query has no effect without --prometheus"),
    ],
)
def test_simulate_warns(tmp_path, arguments, warning):
    (tmp_path / "demand.csv").write_text(DEMAND)
    result = run("simulate", "--demand", tmp_path / "demand.csv", "--node", "cpus=4", *arguments)
    assert result.exit_code == 0
    assert warning in result.stderr


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        (
            ["collect", "--cluster=a", "--no-spot-prices", "--start-time=-1d"],
            "--start-time has no effect with --no-spot",
        ),
        (["signal", "serve", "absent:Class", "--socket=unused", "--name=a"], "--name has no effect with --socket"),
    ],
)
def test_a_service_warns_before_it_starts(tmp_path, arguments, warning):
    command = [sys.executable, "-m", "clusterman", "--env-config-path", tmp_path / "absent.yaml", *arguments]
    assert warning in subprocess.run(command, capture_output=True, text=True, check=False).stderr
