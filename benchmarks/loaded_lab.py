"""The installed command on 1,000 nodes and 30,000 pods, on the real API server. Needs about 8 GB."""

import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import manifests
from benchmarks.lab_catalogue import stage_catalogue
from benchmarks.measuring import cost_of, row
from clusterman.aws.direct import tags
from tests.support.lab import Lab, aws, kube
from tests.support.lab.kubelets import node_name
from tests.support.lab.lab import CLUSTERMAN

NODES, CYCLES, TRIALS = 1000, 15, 9
GROWTH = ("SetDesiredCapacity", "CreateFleet")
CHURN = 30  # pods replaced between two cycles; with one-minute cycles, that is every pod in 17 hours


def load(lab):
    lab.kubelets.stop()
    lab.processes.stop("controllers")
    instances = [found for n in range(4) for found in lab.aws.add_group(f"g{n}", NODES // 4, MaxSize=NODES)]
    with ThreadPoolExecutor(8) as workers:
        list(
            workers.map(lambda i: lab.kube.create(kube.NODES, kube.node(node_name(i), i, **manifests.SHAPE)), instances)
        )
        numbers = range(NODES * manifests.PODS_PER_NODE)
        for _ in workers.map(
            lambda n: bool(lab.kube.create(kube.PODS, manifests.pod(n, node_name(instances[n % NODES])))), numbers
        ):
            pass


def cold(lab):
    pods, listing = NODES * manifests.PODS_PER_NODE, (sys.executable, "-m", "benchmarks.listing")
    download, models = (cost_of(*listing, how, lab.kubeconfig("admin"), env=lab.env) for how in ("download", "models"))
    assert models.output == f"{NODES} {pods}"
    lab.configure(scaling_limits={"max_capacity": 2 * NODES})
    ours = cost_of(CLUSTERMAN, "autoscale", *lab.pool_arguments, "--once", "--dry-run", "--json", env=lab.env)
    assert json.loads(ours.output)["request"]["cpus"] == round(pods * 0.74, 6)

    def shown(cost):
        return f"{cost.cpu_seconds:.1f} CPU s, {cost.megabytes:,.0f} MB"

    row(f"baseline: bare download ({int(download.output) / pods / 1000:.1f} KB a pod)", shown(download))
    row("baseline: the official client's models", shown(models))
    met = ours.cpu_seconds <= models.cpu_seconds / 5 and ours.megabytes <= 300
    return row("cold --once --dry-run", shown(ours), f"{models.cpu_seconds / 5:.1f} CPU s, 300 MB", met)


def replace_pods(lab, numbers):
    """As a rollout does. Each is on another node, and is created, becomes ready, and replaces one that is deleted."""
    for number in numbers:
        old = f"{kube.PODS}/{manifests.pod(number, None)['metadata']['name']}"
        new = lab.kube.create(kube.PODS, manifests.pod(number, lab.kube.get(old)["spec"]["nodeName"], generation=1))
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        lab.kube.patch(f"{kube.PODS}/{new['metadata']['name']}/status", {"status": status})
        lab.kube.delete(old)


def steady(lab):
    lab.configure(scaling_limits={"max_capacity": 2 * NODES}, autoscale_signal={"period_minutes": 2 / 60})
    daemon = lab.daemon()
    daemon.wait_for(lambda: len(daemon.records()) >= 3, "the first cycles", 300)

    def per_cycle(churn):
        """Returns the CPU seconds and the AWS calls of a cycle, and the number of cycles."""
        before, calls = daemon.gauge("process_cpu_seconds_total"), len(lab.aws.door.calls)
        first = len(daemon.records())
        for cycle in range(CYCLES):
            replace_pods(lab, range(cycle * churn, (cycle + 1) * churn))
            done = len(daemon.records())
            daemon.wait_for(lambda done=done: len(daemon.records()) > done, "a cycle", 300)
        cycles = len(daemon.records()) - first
        return (
            (daemon.gauge("process_cpu_seconds_total") - before) / cycles,
            (len(lab.aws.door.calls) - calls) / cycles,
            cycles,
        )

    (quiet, _, _), (seconds, calls, cycles) = per_cycle(0), per_cycle(CHURN)
    megabytes = daemon.gauge("process_resident_memory_bytes") / 1e6
    assert all(record["ok"] and record["joined_capacity"] == NODES for record in daemon.records())
    daemon.terminate()
    row("AWS calls in a steady cycle", f"{calls:.1f}")
    row("baseline: a steady cycle with no pod changing", f"{quiet:.3f} CPU s")
    title = f"a steady cycle with {CHURN * CYCLES / cycles:.0f} pods replaced, all threads"
    return row(title, f"{seconds:.3f} CPU s, {megabytes:.0f} MB", "0.1 CPU s", seconds < 0.1)


def reaction(lab):
    """From just before the pod is created, so the scheduler's time to refuse it counts against us."""
    lab.configure(scaling_limits={"max_capacity": 2 * NODES})
    daemon = lab.daemon()
    daemon.wait_for(daemon.records, "the first cycle", 300)
    met = time_to_launch(lab, daemon, "from a new pod to the AWS call", "late", "30")
    daemon.terminate()
    return met


def consolidating(lab):
    """An `ec2` group with every type joins the four groups. Replacements are launched, but their nodes never join."""
    for n in range(TRIALS):
        lab.kube.delete(f"{kube.PODS}/late-{n}")
    stage_catalogue(lab.aws)
    lab.aws.door.spoil["DescribeInstances"] = no_direct_instances
    direct = {**lab.aws.add_launch_template(), "markets": ["spot", "on-demand"]}
    lab.configure(
        resource_groups=[{"asg": {"tag": aws.TAG}}, {"ec2": direct}],
        scaling_limits={"max_capacity": 2 * NODES, "max_tasks_to_kill": 1000},
        consolidation={"enabled": True, "after_seconds": 0},
        on_demand_prices={lab.aws.group("g0")["Instances"][0]["InstanceType"]: 1.536},
    )
    daemon = lab.daemon()
    daemon.wait_for(lambda: any(record.get("replacement") for record in daemon.records()), "a replacement", 300)
    met = time_to_launch(lab, daemon, "with every type: from a new pod to AWS", "large", "1", memory="700Gi")
    megabytes = daemon.gauge("process_resident_memory_bytes") / 1e6
    daemon.terminate()
    return row("with every type: memory after a search", f"{megabytes:.0f} MB", "300 MB", megabytes < 300) and met


def no_direct_instances(call):
    """moto needs 2 s to filter 1,000 instances by a tag. EC2 too may leave new instances out of a listing."""
    return (200, "<Response><reservationSet/></Response>") if f"tag:{tags.POOL}" in call.values() else None


def time_to_launch(lab, daemon, title, name, cpus, **more):
    delays = []
    for n in range(TRIALS):
        time.sleep(3)
        lab.aws.door.calls.clear()
        began = time.monotonic()
        lab.kube.create(kube.PODS, kube.pod(f"{name}-{n}", cpus, **more))
        calls = daemon.wait_for(lambda: [c for c in lab.aws.door.calls if c[0] in GROWTH], "growth")
        delays.append(calls[0][2] - began)
    median = statistics.median(delays)
    return row(title, f"median {median:.2f} s, most {max(delays):.2f} s", "median 1 s", median <= 1)


def main():
    with tempfile.TemporaryDirectory() as directory, Lab(directory) as lab:
        print(f"loading {NODES:,} nodes and {NODES * manifests.PODS_PER_NODE:,} pods...", flush=True)
        load(lab)
        return all([cold(lab), steady(lab), reaction(lab), consolidating(lab)])


if __name__ == "__main__":
    sys.exit(not main())
