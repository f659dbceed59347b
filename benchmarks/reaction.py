"""From a new pod to the AWS call while a periodic cycle is slow, on the real API server."""

import statistics
import sys
import tempfile
import time
from unittest import mock

from benchmarks.measuring import row
from tests.support.lab import Lab, kube

TRIALS = 5
# The real command, with a search for removals that uses the CPU for 5 s.
SLOW_SEARCH = f"""#!{sys.executable}
import time
from clusterman.cli.app import main
from clusterman.planner import decide

search = decide.remove_stale_and_surplus

def slow_search(ledger, shortlist, **options):
    end = time.thread_time() + 5 * (shortlist is None)
    while time.thread_time() < end:
        sum(range(1000))
    search(ledger, shortlist=shortlist, **options)

decide.remove_stale_and_surplus = slow_search
main()
"""


def delays(lab, name, signal):
    """The first pod arrives during the first cycle. The scheduler's time to refuse a pod counts against us."""
    lab.configure(autoscale_signal={"period_minutes": 2 / 60, **signal}, scaling_limits={"max_weight_to_remove": 0})
    daemon, found = lab.daemon(), []
    daemon.wait_for(lambda: daemon.get("/healthz")[0] == 200, "the start")
    for n in range(TRIALS):
        time.sleep(1.3)
        lab.aws.door.calls.clear()
        began = time.monotonic()
        lab.kube.create(kube.PODS, kube.pod(f"{name}-{n}", "3"))
        calls = daemon.wait_for(lambda: [c for c in lab.aws.door.calls if c[0] == "SetDesiredCapacity"], "growth")
        found.append(calls[0][2] - began)
    daemon.terminate()
    return found


def show(title, found):
    figure = f"median {statistics.median(found):.2f} s, most {max(found):.2f} s"
    return row(title, figure, "1 s", max(found) <= 1)


def main():
    with tempfile.TemporaryDirectory() as directory, Lab(directory) as lab:
        (node,) = lab.add_group(1)
        lab.add_pods(kube.pod("resident", "2800m", node=node))
        exact = {"parameters": {"pending_pods_multiplier": 0}}
        hung = {"type": "command", "timeout_seconds": 600, "parameters": {"command": ["sleep", "600"]}}
        met = [
            show("baseline: nothing is slow", delays(lab, "baseline", exact)),
            show("the signal hangs, from the first cycle on", delays(lab, "hung", hung)),
        ]
        program = lab.directory / "slow-clusterman"
        program.write_text(SLOW_SEARCH)
        program.chmod(0o700)
        with mock.patch("tests.support.lab.lab.CLUSTERMAN", str(program)):
            met.append(show("the search for removals takes 5 CPU s", delays(lab, "search", exact)))
        return all(met)


if __name__ == "__main__":
    sys.exit(not main())
