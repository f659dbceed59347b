"""`clusterman.open_pool` in a program of its own, against the real API server."""

import json
import subprocess
import sys

from tests.support.lab.kube import pod

PROGRAM = """
import contextlib, json, os, sys, threading
import clusterman

def sockets():
    links = []
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            links.append(os.readlink(f"/proc/self/fd/{number}"))
    return sum(link.startswith("socket:") for link in links)

dry_run = sys.argv[2] == "dry"
with clusterman.open_pool(sys.argv[1], "lab", "default", dry_run=dry_run) as autoscaler:
    record = autoscaler.dry_run() if dry_run else autoscaler.run(finish_removals=True)
    used = sockets()
print(json.dumps({
    "ok": record.ok,
    "target": record.applied_target,
    "sockets_used": used,
    "sockets_left": sockets(),
    "threads": [thread.name for thread in threading.enumerate()],
    "cli": sorted({"clusterman.cli", "typer"} & set(sys.modules)),
}))
"""


def program(lab, mode):
    command = [sys.executable, "-c", PROGRAM, lab.service_file, mode]
    return subprocess.run(command, env=lab.env, capture_output=True, text=True, timeout=120, check=False)


def test_it_removes_an_idle_node_and_leaves_nothing_open(lab):
    busy, _ = lab.add_group(2)
    lab.add_pods(pod("web", "2", node=busy))
    lab.configure()
    result = program(lab, "live")
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert found["ok"]
    assert found["target"] == 1
    assert lab.once("--dry-run")["current_target"] == 1
    assert found["sockets_used"] > 0
    assert found["sockets_left"] == 0
    assert found["threads"] == ["MainThread"]
    assert found["cli"] == []


def test_beside_a_daemon_it_allows_only_a_dry_run(lab):
    (busy,) = lab.add_group(1)
    lab.add_pods(pod("web", "2", node=busy))
    lab.configure()
    daemon = lab.daemon()
    daemon.wait_for(daemon.records, "the first cycle")
    assert f"process {daemon.process.pid} is already scaling" in program(lab, "live").stderr
    assert json.loads(program(lab, "dry").stdout)["target"] == 1
