"""docs/getting-started.md, played in the lab: from a dump through savings, init, doctor and a dry run to the bill.

    python -m benchmarks.journey --nodes 300

It runs the page's commands. It adds only moto's address, and shorter waits so that a day takes minutes.
"""

import argparse
import contextlib
import json
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml
from botocore.parsers import ResponseParserError

from benchmarks.estate_lab import EstateLab
from benchmarks.lab_catalogue import SPOT_DISCOUNT, price_of
from tests.support.eks_dump import Estate
from tests.support.lab import Lab, kube
from tests.support.lab.lab import CLUSTERMAN
from tests.support.lab.processes import TOOLS

PAGE = Path(__file__).parents[1] / "docs/getting-started.md"
TOLERANCE = 0.1
QUIET_CYCLES = 4  # longer than consolidation waits for steady demand
SHORTER_WAITS = (
    "autoscale_signal.period_minutes=0.25",  # evictions pause while a cycle reads moto, which takes seconds
    "autoscaling.scale_down_delay_seconds=20",
    "scaling_limits.min_node_age_seconds=20",
    "consolidation.after_seconds=20",
    "draining.deregistration_seconds=5",
)


def documented(start):
    """The words of the first command on the page that begins so."""
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL))
    return shlex.split(next(line for line in blocks.splitlines() if line.startswith(start)), comments=True)


class Journey:
    def __init__(self, lab, estate, quiet_seconds, most_seconds):
        self.lab, self.quiet_seconds, self.most_seconds = lab, quiet_seconds, most_seconds
        self.home, self.estate = lab.directory / "home", EstateLab(lab, estate)
        self.pods = sum(len(each.hosts) for each in estate.workloads if each.kind != "DaemonSet")
        self.home.mkdir()
        lab.env |= {
            "KUBECONFIG": str(lab.kubeconfig("clusterman")),
            "KUBECACHEDIR": str(lab.directory / "kubectl"),
            "XDG_CACHE_HOME": str(lab.directory / "cache"),
        }

    @contextlib.contextmanager
    def following_pods(self):
        """A whole sync is slow, and a drain waits for each pod to end and to start again."""
        done = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            following = thread.submit(self.lab.kubelets.follow_pods, done)
            try:
                yield
            finally:
                done.set()
                following.result()

    def run(self, start, *more, show=True):
        program, *words = documented(start)
        words, redirected = (words[:-2], words[-1]) if ">" in words else (words, None)
        print(f"$ {shlex.join([program, *words, *more])}", flush=True)
        command = [TOOLS / program if program == "kubectl" else CLUSTERMAN, *words, *more]
        for _ in range(3):  # on a busy machine, moto can be slower than a read's time limit
            result = subprocess.run(
                command, cwd=self.home, env=self.lab.env, capture_output=True, text=True, check=False
            )
            if not (result.returncode and "AWS did not answer in time" in result.stdout):
                break
        if result.returncode:
            sys.exit(f"{result.stdout}{result.stderr}exit status {result.returncode}")
        if redirected:
            (self.home / redirected).write_text(result.stdout)
        elif show:
            print(result.stdout + result.stderr, flush=True)
        return result.stdout

    def init(self, start):
        self.run(start, "--endpoint-url", self.lab.aws.door.url)
        variables = (word.replace("$PWD", str(self.home)).split("=") for word in documented("export")[1:])
        self.lab.env |= dict(variables)
        for file in self.home.glob("*/*/*.kubernetes"):
            for entry in filter(
                None, (each.get("ec2") for each in yaml.safe_load(file.read_text())["resource_groups"])
            ):
                self.estate.join_like(entry["name"], entry["like_group"])

    def daemon(self, start):
        """The lab chooses the port."""
        words = documented(start)[1:]
        del words[words.index("--listen") : words.index("--listen") + 2]
        print(f"$ clusterman {shlex.join(words)}", flush=True)
        return self.lab.daemon(*words, *(f"--set={each}" for each in SHORTER_WAITS))

    def settle(self, quiet_seconds, daemon=None):
        """Plays the kubelets until every pod runs and the nodes have stayed the same for a while. Returns the bill."""
        began = changed = shown = time.monotonic()
        before = None
        while time.monotonic() - changed < quiet_seconds or (daemon and not self.is_done(daemon, changed)):
            if daemon and daemon.process.poll() is not None:
                sys.exit(f"the daemon has exited:\n{daemon.log()[-4000:]}")
            with contextlib.suppress(ResponseParserError):  # moto fails a listing if a launch changes tags meanwhile
                self.lab.kubelets.sync()
            nodes, waiting = self.lab.kube.list(kube.NODES), self.waiting()
            state = {node["metadata"]["name"]: node["spec"].get("taints") for node in nodes}
            if state != before or waiting:
                before, changed = state, time.monotonic()
            if time.monotonic() - shown > 30:
                shown = time.monotonic()
                print(f"  {shown - began:5.0f} s: {len(nodes)} nodes, {bill(nodes):.2f} an hour, {waiting} pods wait")
            if time.monotonic() - began > self.most_seconds:
                print(f"  not settled after {self.most_seconds} s")
                break
            time.sleep(0.5 + len(nodes) / 60)
        if daemon:
            daemon.terminate()
        return bill(self.lab.kube.list(kube.NODES))

    def is_done(self, daemon, since):
        """A daemon that has not had its turn only looks settled. So does a Job that waits to replace evicted pods."""
        start = time.time() - (time.monotonic() - since)
        cycles = Counter(record["pool"] for record in daemon.records() if record["timestamp"] > start)
        pools = [file.stem for file in self.home.glob("*/*/*.kubernetes")]
        return all(cycles[pool] >= QUIET_CYCLES for pool in pools) and self.running() >= self.pods

    def waiting(self):
        return len(self.lab.kube.list("/api/v1/pods?fieldSelector=status.phase=Pending&resourceVersion=0"))

    def running(self):
        pods = self.lab.kube.list("/api/v1/pods?fieldSelector=status.phase=Running")
        return sum(pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet" for pod in pods)

    def evictions(self):
        return sum(path.endswith("/eviction") for _, path in self.lab.audited())


def bill(nodes):
    """The lab has one node for each instance that runs."""
    labels = [node["metadata"]["labels"] for node in nodes]
    kinds = Counter(
        (each["node.kubernetes.io/instance-type"], each["eks.amazonaws.com/capacityType"]) for each in labels
    )
    return sum(
        number * price_of(name) * (1 - SPOT_DISCOUNT * (market == "SPOT")) for (name, market), number in kinds.items()
    )


def play(journey):
    """Returns whether every target is met."""
    lab, today = journey.lab, journey.settle(5)
    journey.run("kubectl get")
    journey.run("clusterman savings")
    promised = json.loads(journey.run("clusterman savings", "--json", show=False))["achievable_hourly_cost"]

    journey.init("clusterman init my-config --cluster prod")
    journey.run("clusterman doctor")
    journey.settle(30, journey.daemon("clusterman autoscale --all-pools --dry-run"))
    dry_writes = len(lab.aws.door.writes()) + journey.evictions()
    journey.run("kubectl scale")
    first_day = journey.settle(60, journey.daemon("clusterman autoscale --all-pools --listen"))
    first_evictions = journey.evictions()

    journey.init("clusterman init my-config --cluster prod --force --savings types")
    journey.run("clusterman doctor", show=False)
    final = journey.settle(journey.quiet_seconds, journey.daemon("clusterman autoscale --all-pools --listen"))
    journey.run("clusterman status")

    missing = journey.pods - journey.running()
    results = [
        ("Bill at the start", f"{today:.2f} an hour", True),
        ("Writes in the dry run", dry_writes, not dry_writes),
        ("Bill on the first day", f"{first_day:.2f}, after {first_evictions} evictions", first_day <= today + 1e-6),
        ("Promised by savings", f"{promised:.2f}", True),
        ("Final bill", f"{final:.2f}, {final / promised:.3f} of the promise", final <= promised * (1 + TOLERANCE)),
        ("Eviction requests", f"{journey.evictions():,} for {journey.pods:,} pods", True),
        ("Pods that do not run", missing, missing <= 0),
        ("Pods on terminated instances", len(lab.kubelets.harm), not lab.kubelets.harm),
    ]
    for name, figure, met in results:
        print(f"{name:30}{figure}{'' if met else '  MISSED'}")
    return all(met for _, _, met in results)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.journey", description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--quiet-seconds", type=int, default=120, help="without a change, after which it has settled")
    parser.add_argument("--most-seconds", type=int, default=7200, help="to wait for that")
    parser.add_argument("--keep", type=Path, help="a new folder for the files and logs")
    args = parser.parse_args()
    folder = contextlib.nullcontext(args.keep) if args.keep else tempfile.TemporaryDirectory()
    with folder as directory, Lab(directory) as lab:
        journey = Journey(lab, Estate(args.nodes, args.seed), args.quiet_seconds, args.most_seconds)
        with journey.following_pods():
            met = play(journey)
    sys.exit(not met)


if __name__ == "__main__":
    main()
