"""The daemon's memory on generated responses: a very large cluster, and a small one through 10,000 cycles of churn."""

import json
import os
import queue
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import manifests
from benchmarks.measuring import cost_of, row
from clusterman import Autoscaler, Policy, PoolId, PoolManager
from clusterman.core.groups import Group, Instance
from clusterman.kubernetes.api import PAGE_SIZE, Api
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.watching import WatchingScheduler
from clusterman.storage.sqlite import SqliteStore
from tests.support.api_server import StandIn, listing
from tests.support.lab import kube

LARGE, SMALL, CYCLES, CHURN = 5000, 20, 10_000, 10


def generated_pod(number, nodes, generation=0, version=1):
    pod = manifests.pod(number, f"n{number % nodes}", generation)
    pod["metadata"] |= {
        "namespace": "default",
        "uid": f"{generation:018x}{number:018x}",
        "resourceVersion": str(version),
    }
    pod["metadata"]["managedFields"] = [{"fieldsV1": {f"f:field-{n}": {} for n in range(180)}}]
    return pod


def serve(server, nodes, events):
    def paged(count, make, watch):
        def route(request):
            if "watch" in request.query:
                return watch(request)
            start = int(request.query.get("continue", 0))
            end = min(start + PAGE_SIZE, count)
            return listing(*map(make, range(start, end)), token=str(end) if end < count else "")

        return route

    server.routes["nodes"] = paged(
        nodes, lambda n: kube.node(f"n{n}", f"i-{n}", **manifests.SHAPE), lambda r: r._nothing(r)
    )
    pod_watch = (
        (lambda request: (200, iter(events.get, None))) if events else (lambda request: request._nothing(request))
    )
    server.routes["pods"] = paged(nodes * manifests.PODS_PER_NODE, lambda n: generated_pod(n, nodes), pod_watch)


class SteadyCloud:
    def __init__(self, nodes):
        self._nodes = nodes

    def groups(self):
        return (Group("g", self._nodes, instances=tuple(Instance(f"i-{n}", launched=0) for n in range(self._nodes))),)


def autoscaler(kubeconfig, nodes):
    import clusterman.cli.app
    import clusterman.daemon.process  # noqa: F401 - the daemon's libraries are part of its memory

    pool, scheduler = (
        PoolId("bench", "default"),
        WatchingScheduler(Api(Credentials(Path(kubeconfig), None)), seconds=600),
    )
    store = SqliteStore(Path(kubeconfig).with_name(f"{nodes}.db"), pool)
    return Autoscaler(pool, Policy(), PoolManager(SteadyCloud(nodes), scheduler), store), scheduler


def large(kubeconfig):
    """Runs in a child. A second listing is included, as after a 410."""
    subject, scheduler = autoscaler(kubeconfig, LARGE)
    subject.run()
    scheduler.cache.pods.relist()
    print(json.dumps(subject.run().request.cpus))


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def churn(server, events):
    """Every replaced pod has a new name, owner and labels, so nothing that is shared can be reused."""
    subject, scheduler = autoscaler(server.kubeconfig, SMALL)
    generations, sizes = [0] * (SMALL * manifests.PODS_PER_NODE), {}
    for cycle in range(1, CYCLES + 1):
        assert subject.run().request.cpus == round(len(generations) * 0.74, 6)
        for serial in range(cycle * CHURN, (cycle + 1) * CHURN):
            number = serial % len(generations)
            events.put({"type": "DELETED", "object": generated_pod(number, SMALL, generations[number])})
            generations[number] = serial
            events.put({"type": "ADDED", "object": generated_pod(number, SMALL, serial, serial)})
        while scheduler.cache.pods.version != str(serial):
            time.sleep(0.0005)
        server.requests.clear()
        if cycle in (2000, CYCLES):
            sizes[cycle] = resident_megabytes()
    scheduler.close()
    return sizes[2000], sizes[CYCLES]


def main():
    with tempfile.TemporaryDirectory() as directory, StandIn(Path(directory)) as server:
        serve(server, LARGE, None)
        cost = cost_of(sys.executable, "-m", "benchmarks.memory", server.kubeconfig, env=os.environ)
        assert json.loads(cost.output) == round(LARGE * manifests.PODS_PER_NODE * 0.74, 6)
        pods = LARGE * manifests.PODS_PER_NODE
        row("baseline: the JSON of those pods", f"{len(json.dumps(generated_pod(0, 1))) * pods / 1e6:,.0f} MB")
        fits = row(
            f"{LARGE:,} nodes and {pods:,} pods, listed twice",
            f"{cost.megabytes:,.0f} MB",
            "1,000 MB",
            cost.megabytes <= 1000,
        )
        serve(server, SMALL, events := queue.SimpleQueue())
        warm, last = churn(server, events)
        return (
            row(
                f"after 2,000 and {CYCLES:,} cycles of churn",
                f"{warm:.0f} MB, {last:.0f} MB",
                "within 5%",
                last < 1.05 * warm,
            )
            and fits
        )


if __name__ == "__main__":
    sys.exit(large(sys.argv[1]) if sys.argv[1:] else not main())
