"""A hundred spot warnings at once, from moto's SQS to taints on the real API server."""

import sys
import tempfile
import time

from benchmarks.measuring import row
from tests.support.lab import Lab, kube
from tests.support.lab.kubelets import node_name
from tests.support.lab.processes import wait_for
from tests.support.lab.queues import Queue, spot_warning

NODES, PODS_PER_NODE = 100, 5


def baseline(lab, names):
    began = time.monotonic()
    for name in names:
        lab.kube.get(f"{kube.NODES}/{name}")
        lab.kube.patch(f"{kube.NODES}/{name}", {"metadata": {"labels": {"baseline": "1"}}})
    row("baseline: reading and patching each node in turn", f"{time.monotonic() - began:.1f} s")


def main():
    with tempfile.TemporaryDirectory() as directory, Lab(directory) as lab:
        names, instances = lab.add_group(NODES), lab.aws.instances()
        lab.add_pods(*(kube.pod(f"pod-{n}", "500m", node=names[n % NODES]) for n in range(NODES * PODS_PER_NODE)))
        baseline(lab, list(map(node_name, instances)))
        queue = Queue(lab.aws, "warnings")
        site = {"aws_region": "us-west-2", "kubeconfig_path": str(lab.kubeconfig("clusterman"))}
        pool = lab.configure(service={"clusters": {"lab": site | {"warning_queue_url": queue.url}}})
        drainer = lab.daemon("drainer", *pool[:4])
        drainer.wait_for(lambda: drainer.get("/readyz")[0] == 200, "the drainer")

        began = time.monotonic()
        queue.send(*map(spot_warning, instances))
        wait_for(lambda: len(lab.tainted()) == NODES, "the taints")
        tainted = time.monotonic() - began
        wait_for(lambda: not lab.kube.list(kube.PODS) and not len(queue), "the drains", 120)
        emptied = time.monotonic() - began
        return all(
            [
                row(f"{NODES} warnings: every node tainted", f"{tainted:.1f} s", "10 s", tainted <= 10),
                row("every pod gone and message deleted", f"{emptied:.1f} s", "120 s", emptied <= 120),
            ]
        )


if __name__ == "__main__":
    sys.exit(not main())
