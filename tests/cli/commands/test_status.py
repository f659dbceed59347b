import re

from clusterman.core.nodes import Levels, NumaZone
from clusterman.core.pods import Rejection
from clusterman.core.snapshot import Pause
from clusterman.simulator.world import World
from tests.support.builders import *
from tests.support.in_process import Site, records

TERMINAL = {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": None, "COLUMNS": "80"}


def plain(text):
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def rows(text):
    return [" ".join(line.split()) for line in plain(text).splitlines()]


def test_json_has_clustermans_fields(tmp_path):
    site = Site(tmp_path, 3, max_size=9)
    run_on(site.world, ["node-001"], 1.5, mem=2000)
    site.world.cluster.remove_node("node-003")
    (status,) = records(site("status", "--json", "--only-idle"))
    (group,) = status["resource_groups"]
    capacities = {"target_capacity": 3, "fulfilled_capacity": 3}
    top = {
        "disabled": False,
        "non_orphan_fulfilled_capacity": 2,
        "min_capacity": 0,
        "max_capacity": 9,
        "migrations": [],
    }
    assert status | top | capacities == status
    assert group | capacities | {"id": "a", "status": "active"} == group
    agents = {agent["agent_state"]: agent for agent in group["agents"]}
    assert set(agents) == {"AgentState.RUNNING", "AgentState.IDLE", "AgentState.ORPHANED"}
    busy, instance = agents["AgentState.RUNNING"], site.world.cloud.by_id["a"].alive[0]
    assert busy == busy | {
        "aws_state": "running",
        "instance_id": instance.id,
        "ip_address": instance.address,
        "market": {"instance": "m5.xlarge", "az": "zone-a"},
        "task_count": 1,
        "weight": 1,
        "resources": {
            "cpus": {"allocated": 1.5, "total": 4},
            "mem": {"allocated": 2000, "total": 16000},
            "disk": {"allocated": 0, "total": 0},
            "gpus": {"allocated": 0, "total": 0},
        },
    }
    assert busy["uptime"] >= 86400


def test_a_pool_with_problems_at_80_columns_and_in_a_pipe(tmp_path, monkeypatch):
    name = "ip-192-168-108-17{}.eu-central-1.compute.internal".format
    monkeypatch.setattr(World, "node_name", staticmethod(lambda instance: name(int(instance[2:], 16))))
    site = Site(tmp_path, 3, minutes_ago=5)
    world = site.world
    world.add_group("spot", 0, allocatable=size(8), launch_error="no spot capacity", priority=1)
    run_on(world, nodes(world), 3)
    add_pending(world, 6)
    minutes(world, 3, max_weight_to_remove=0)
    world.cluster.taint(name(1), world.now())
    world.cluster.change(name(2), numa_zones=(NumaZone("numa-0", {"cpu": Levels(2000, 1500, 500)}),))
    world.cluster.rejections.append(Rejection("ci/job", "job", name(3), world.now(), "cpu"))
    world.store.set_pause(Pause(world.now(), 4_102_444_800, "ann", "failover \x1b[2J[red]"))

    terminal, piped = site("status", "-v", env=TERMINAL).stdout, site("status", "-v", env={"COLUMNS": "40"}).stdout
    assert "\x1b[1m" in terminal
    assert "\x1b[2J" not in terminal
    assert "\x1b" not in piped
    assert max(map(len, plain(terminal).splitlines())) <= 80
    for text in (terminal, piped):
        assert {
            "paused by ann until 2100-01-01T00:00:00Z: failover [2J[red]",
            "cpu 12 12 3",
            "ip-192-168-108-171 draining m5.xlarge 24 h 1 75% 0%",
        } <= set(rows(text))
        assert {"Pending pods", "Rejected pods", "Drains", "Back-offs", "NUMA zones"} <= set(rows(text))
    assert any(row.endswith("numa-0 cpu 2 1.5 0.5") for row in rows(piped))
    assert any(row.startswith("ci/job arrived") and row.endswith("would not help it") for row in rows(piped))


def test_a_thousand_nodes_fit_one_screen_and_the_draining_one_is_listed(tmp_path):
    site = Site(tmp_path, 1000)
    site.world.cluster.taint("node-900", site.world.now())
    brief = rows(site("status", env=TERMINAL).stdout)
    assert len(brief) < 55
    assert "20 of 1,000 instances listed; -v lists all" in brief
    assert "node-900 draining m5.xlarge 24 h 0 0% 0%" in brief
    assert site("status", "-v").stdout.count("m5.xlarge") == 1000


def test_the_filters_and_the_warning(tmp_path):
    site = Site(tmp_path, 3)
    run_on(site.world, ["node-001"])
    orphan = instance_of(site.world, "node-003")
    site.world.cluster.remove_node("node-003")
    for flag, listed in (("--only-idle", "node-002"), ("--only-orphans", orphan)):
        result = site("status", flag)
        assert [row.split()[0] for row in rows(result.stdout) if "m5.xlarge" in row] == [listed]
    assert "no daemon has used" in result.stderr
    once(site.world, Asks(cpus=8.4))
    assert site("status").stderr == ""
