"""A generated EKS cluster of mixed managed node groups, as kubectl would dump it. The seed decides everything.

    python -m tests.support.eks_dump --nodes 300 --seed 1 -o cluster.json.gz

It has the usual waste: half-empty nodes, memory-heavy nodes that run cpu-bound pods, idle GPUs, and budgets and
annotations that pin nodes. Every pod is on a node that its selectors, taints, spread and anti-affinity allow.
"""

import argparse
import gzip
import json
import random
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

CLUSTER, REGION = "shop", "us-east-1"
ZONES = tuple(f"{REGION}{letter}" for letter in "abc")
ZONE, HOSTNAME, GPU = "topology.kubernetes.io/zone", "kubernetes.io/hostname", "nvidia.com/gpu"
_EBS_ZONE = "topology.ebs.csi.aws.com/zone"


class Machine(NamedTuple):
    """The last three are what the node offers to pods."""

    type: str
    vcpus: int
    gib: int
    gpus: int
    millicpus: int
    mib: int
    pods: int


class NodeGroup(NamedTuple):
    name: str
    machine: Machine
    share: float  # of the cluster's nodes
    fill: float  # the share of its cpus, or GPUs, that pods request
    gib_per_cpu: tuple[float, ...]  # of the pods that happen to be on it
    dedicated: str = ""  # the value of its `dedicated` taint and label
    spot: bool = False


GROUPS = (
    NodeGroup("general", Machine("m5.4xlarge", 16, 64, 0, 15890, 59_300, 110), 0.38, 0.58, (1, 2, 2, 4, 4, 8)),
    NodeGroup("general-v1", Machine("m5.2xlarge", 8, 32, 0, 7910, 30_500, 58), 0.16, 0.52, (2, 2, 4)),
    NodeGroup("compute", Machine("c5.4xlarge", 16, 32, 0, 15890, 28_200, 110), 0.12, 0.66, (1, 1, 2)),
    NodeGroup("memory", Machine("r5.4xlarge", 16, 128, 0, 15890, 123_600, 110), 0.08, 0.85, (1, 1, 2)),
    NodeGroup("data", Machine("r6i.2xlarge", 8, 64, 0, 7910, 61_900, 58), 0.08, 0.55, (6, 8), "data"),
    NodeGroup("batch", Machine("m5.2xlarge", 8, 32, 0, 7910, 30_500, 58), 0.11, 0.62, (2, 4), "batch", spot=True),
    NodeGroup("gpu", Machine("g5.2xlarge", 8, 32, 1, 7910, 30_700, 58), 0.05, 0.7, (4,), "gpu"),
    NodeGroup("system", Machine("m5.xlarge", 4, 16, 0, 3920, 14_700, 58), 0.02, 0.45, (2, 4), "system"),
)
# Namespace, name, millicpus, MiB, and whether it runs only on GPU nodes.
_DAEMON_SETS = (
    ("kube-system", "aws-node", 50, 0, False),
    ("kube-system", "kube-proxy", 100, 0, False),
    ("kube-system", "ebs-csi-node", 30, 120, False),
    ("monitoring", "node-exporter", 100, 180, False),
    ("logging", "fluent-bit", 100, 256, False),
    ("kube-system", "nvidia-device-plugin", 50, 64, True),
)
_TEAMS = ("checkout", "search", "catalog", "payments", "accounts", "shipping", "ads", "media", "support", "pricing")
_SERVICES = ("api", "web", "worker", "gateway", "indexer", "cache", "sync", "renderer", "events", "admin")
_NAMES = {
    "data": ("data", ("kafka", "postgres", "elasticsearch", "redis", "clickhouse")),
    "batch": ("pipelines", ("export", "backfill", "report", "transcode")),
    "gpu": ("ml", ("ranker", "embeddings", "vision")),
    "system": ("kube-system", ("coredns", "metrics-server", "ebs-csi-controller", "load-balancer-controller")),
}


@dataclass
class Workload:
    namespace: str
    name: str
    kind: str  # Deployment, StatefulSet, Job or DaemonSet
    millicpus: int
    mib: int
    dedicated: str = ""
    rule: str = ""  # "zones" for a zone spread, or "apart" for one replica on a node
    max_unavailable: int | str | None = None  # of its disruption budget
    annotations: dict = field(default_factory=dict)
    selector: dict = field(default_factory=dict)
    hosts: list = field(default_factory=list)  # of each replica

    @property
    def gpus(self):
        return int(self.dedicated == "gpu" and self.kind != "DaemonSet")

    @property
    def match_labels(self):
        return {"app.kubernetes.io/name": self.name, "app.kubernetes.io/instance": f"{self.namespace}-{self.name}"}

    def template(self):
        """The pod template of its controller."""
        requests = {"cpu": f"{self.millicpus}m"} | ({"memory": f"{self.mib}Mi"} if self.mib else {})
        gpus = {GPU: "1"} if self.gpus else {}
        resources = {"requests": requests | gpus} | ({"limits": gpus} if gpus else {})
        spec = {"containers": [{"name": "main", "image": f"example.com/{self.name}:1.4.2", "resources": resources}]}
        if selector := self.selector | ({"dedicated": self.dedicated} if self.dedicated else {}):
            spec["nodeSelector"] = selector
        if self.kind == "DaemonSet":
            spec["tolerations"] = [{"operator": "Exists"}]
        elif self.dedicated:
            spec["tolerations"] = [_taint(self.dedicated) | {"operator": "Equal"}]
        replicas = {"labelSelector": {"matchLabels": self.match_labels}}
        if self.rule == "zones":
            spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
            spec["topologySpreadConstraints"] = [spread | replicas]
        if self.rule == "apart":
            terms = [{"topologyKey": HOSTNAME} | replicas]
            spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        helm = {"app.kubernetes.io/managed-by": "Helm", "app.kubernetes.io/component": "server"}
        labels = self.match_labels | helm | {"helm.sh/chart": f"{self.name}-2.3.0"}
        return {"metadata": {"labels": labels, "annotations": self.annotations}, "spec": spec}


@dataclass(eq=False)
class Host:
    name: str
    instance_id: str
    group: NodeGroup
    zone: str
    used: Counter = field(default_factory=Counter)

    def holds(self, workload):
        machine, used = self.group.machine, self.used
        return (
            used["millicpus"] + workload.millicpus <= machine.millicpus
            and used["mib"] + workload.mib <= machine.mib
            and used["gpus"] + workload.gpus <= machine.gpus
            and used["pods"] < machine.pods
            and not (workload.rule == "apart" and self in workload.hosts)
        )

    def take(self, workload):
        self.used.update(millicpus=workload.millicpus, mib=workload.mib, gpus=workload.gpus, pods=1)
        workload.hosts.append(self)


class Estate:
    """`hosts` and `workloads` describe the cluster, and `dump` is what kubectl prints for it."""

    def __init__(self, nodes=300, seed=1, pod_size=1.0):
        """`pod_size` scales the services' requests. At 1, a node runs about 18 pods with its DaemonSets."""
        self._rng, self._pod_size, self._taken = random.Random(seed), pod_size, Counter()
        self.hosts, self.workloads = [], []
        counts = [max(round(group.share * nodes), 1) for group in GROUPS[1:]]
        if nodes <= sum(counts):
            raise ValueError(f"an estate needs at least {len(GROUPS)} nodes")
        for group, count in zip(GROUPS, [nodes - sum(counts), *counts], strict=True):
            self.hosts += [self._host(len(self.hosts) + n, group, ZONES[n % len(ZONES)]) for n in range(count)]
        for namespace, name, millicpus, mib, gpu_only in _DAEMON_SETS:
            self.workloads.append(daemons := Workload(namespace, name, "DaemonSet", millicpus, mib, "gpu" * gpu_only))
            for host in self.hosts:
                if host.group.machine.gpus or not gpu_only:
                    host.take(daemons)
        self._pin(nodes)
        for group in GROUPS:
            self._fill(group)

    def dump(self):
        items = [_node(host) for host in self.hosts]
        for workload in self.workloads:
            items += [item for replica in range(len(workload.hosts)) for item in _replica(workload, replica)]
        items += [_budget(workload) for workload in self.workloads if workload.max_unavailable is not None]
        return {"apiVersion": "v1", "items": items, "kind": "List", "metadata": {"resourceVersion": ""}}

    def _host(self, number, group, zone):
        name = f"ip-10-{ZONES.index(zone)}-{number // 250}-{number % 250 + 4}.ec2.internal"
        return Host(name, f"i-0{self._rng.getrandbits(64):016x}", group, zone)

    def _pin(self, nodes):
        few, kept = max(nodes // 60, 1), {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
        ledger = Workload("payments", "ledger", "Deployment", 500, 1024, rule="apart", max_unavailable=0)
        self._place(ledger, max(nodes * 3 // 100, 1), "memory")
        self._place(Workload("ci", "runner", "Deployment", 1000, 2048, rule="apart", annotations=kept), few, "general")
        zookeeper = Workload("data", "zookeeper", "StatefulSet", 250, 1024, "data", "apart", max_unavailable=0)
        self._place(zookeeper, min(few, 3), "data")

    def _fill(self, group):
        hosts = [host for host in self.hosts if host.group is group]
        unit, misses = "gpus" if group.machine.gpus else "millicpus", 0
        wanted = group.fill * len(hosts) * getattr(group.machine, unit)
        while misses < 20 and (left := wanted - sum(host.used[unit] for host in hosts)) > 0:
            workload, replicas = self._workload(group)
            misses += not self._place(workload, min(replicas, int(left / getattr(workload, unit)) + 1), group.name)

    def _workload(self, group):
        rng, dedicated = self._rng, group.dedicated
        namespace, names = _NAMES.get(dedicated) or (rng.choice(_TEAMS), _SERVICES)
        name = rng.choice(names)
        self._taken[namespace, name] += 1
        name += f"-{number}" if (number := self._taken[namespace, name]) > 1 else ""
        sizes = {"data": (1000, 2000, 3000), "batch": (500, 1000, 2000), "gpu": (2000, 3000), "system": (100, 250)}
        usual = round(rng.choices((100, 250, 500, 1000, 2000, 4000), (4, 5, 5, 3, 1.5, 0.4))[0] * self._pod_size)
        millicpus = rng.choice(sizes[dedicated]) if dedicated else usual
        mib = max(round(millicpus * rng.choice(group.gib_per_cpu) * 1.024), 64)
        kind = {"data": "StatefulSet", "batch": "Job"}.get(dedicated, "Deployment")
        workload = Workload(namespace, name, kind, millicpus, mib, dedicated)
        if kind == "Job":
            return workload, rng.randint(2, 12)
        if kind == "StatefulSet":
            workload.rule, workload.max_unavailable = "apart", 1
            return workload, 3
        workload.rule = "" if workload.gpus else rng.choices(("", "zones", "apart"), (6, 3, 1))[0]
        workload.selector = {"kubernetes.io/arch": "amd64"} if rng.random() < 0.15 else {}
        replicas = min(round(rng.lognormvariate(1.6, 0.9)) + 1, 5 if workload.rule == "apart" else 60)
        workload.max_unavailable = "25%" if replicas > 1 and rng.random() < 0.5 else None
        return workload, replicas

    def _place(self, workload, replicas, group):
        """Returns how many found a node. Like the scheduler, it prefers emptier nodes."""
        hosts, first = [host for host in self.hosts if host.group.name == group], self._rng.randrange(len(ZONES))
        for replica in range(replicas):
            in_turn = workload.rule == "zones" or (workload.kind == "StatefulSet" and len(hosts) >= len(ZONES))
            zone = ZONES[(first + replica) % len(ZONES)] if in_turn else None
            usable = (h for h in self._rng.sample(hosts, min(len(hosts), 40)) if zone in (None, h.zone))
            choices = [host for host in usable if host.holds(workload)][:2]
            if not choices:
                break
            min(choices, key=lambda host: host.used["millicpus"]).take(workload)
        if workload.hosts:
            self.workloads.append(workload)
        return len(workload.hosts)


def _taint(dedicated):
    return {"key": "dedicated", "value": dedicated, "effect": "NoSchedule"}


def _node(host):
    group, machine = host.group, host.group.machine
    labels = {
        "eks.amazonaws.com/capacityType": "SPOT" if group.spot else "ON_DEMAND",
        "eks.amazonaws.com/nodegroup": group.name,
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": machine.type,
        "topology.kubernetes.io/region": REGION,
        HOSTNAME: host.name,
        ZONE: host.zone,
        _EBS_ZONE: host.zone,
    } | ({"dedicated": group.dedicated} if group.dedicated else {})
    both = {"pods": str(machine.pods)} | ({GPU: str(machine.gpus)} if machine.gpus else {})
    capacity = {"cpu": str(machine.vcpus), "memory": f"{int(machine.gib * 0.965 * 2**20)}Ki"}
    allocatable = {"cpu": f"{machine.millicpus}m", "memory": f"{machine.mib * 1024}Ki"}
    taints = {"taints": [_taint(group.dedicated)]} if group.dedicated else {}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": host.name, "labels": labels, "creationTimestamp": "2026-05-04T08:00:00Z"},
        "spec": {"providerID": f"aws:///{host.zone}/{host.instance_id}"} | taints,
        "status": {
            "capacity": capacity | both | {"ephemeral-storage": "83873772Ki"},
            "allocatable": allocatable | both | {"ephemeral-storage": "76224326324"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def _replica(workload, replica):
    """The pod, and for a StatefulSet also its claim and its volume."""
    host, template, namespace = workload.hosts[replica], workload.template(), workload.namespace
    kind, owner = workload.kind, workload.name
    if kind == "Deployment":
        kind, owner = "ReplicaSet", f"{workload.name}-7c9d8f6b54"
        template["metadata"]["labels"]["pod-template-hash"] = "7c9d8f6b54"
    name = f"{owner}-{replica}" if kind == "StatefulSet" else f"{owner}-{replica:05x}"
    version = "batch/v1" if kind == "Job" else "apps/v1"
    owners = [{"apiVersion": version, "kind": kind, "name": owner, "uid": f"{namespace}-{owner}", "controller": True}]
    metadata = {"name": name, "namespace": namespace, "uid": f"{namespace}-{name}", "ownerReferences": owners}
    spec = template["spec"] | {"nodeName": host.name}
    if kind == "StatefulSet":
        claim, volume = f"data-{name}", f"pvc-{namespace}-{name}"
        spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
        yield from _storage(namespace, claim, volume, host.zone)
    yield {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": template["metadata"] | metadata | {"creationTimestamp": "2026-05-11T09:30:00Z"},
        "spec": spec,
        "status": {"phase": "Running", "qosClass": "Burstable", "conditions": [{"type": "Ready", "status": "True"}]},
    }


def _storage(namespace, claim, volume, zone):
    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": "gp3"}
    yield {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": claim, "namespace": namespace, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": shared | {"volumeName": volume, "resources": {"requests": {"storage": "100Gi"}}},
        "status": {"phase": "Bound"},
    }
    terms = [{"matchExpressions": [{"key": _EBS_ZONE, "operator": "In", "values": [zone]}]}]
    source = {"csi": {"driver": "ebs.csi.aws.com", "volumeHandle": f"vol-{volume}"}, "capacity": {"storage": "100Gi"}}
    place = {"claimRef": {"namespace": namespace, "name": claim}, "nodeAffinity": {"required": {}}}
    place["nodeAffinity"]["required"]["nodeSelectorTerms"] = terms
    yield {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": volume},
        "spec": shared | source | place,
        "status": {"phase": "Bound"},
    }


def _budget(workload):
    most = workload.max_unavailable
    allowed = most if isinstance(most, int) else -(-len(workload.hosts) * int(most.rstrip("%")) // 100)
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": workload.name, "namespace": workload.namespace, "generation": 1},
        "spec": {"maxUnavailable": most, "selector": {"matchLabels": workload.match_labels}},
        "status": {"disruptionsAllowed": allowed, "observedGeneration": 1},
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.support.eks_dump", description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pod-size", type=float, default=1.0, help="scales the services' requests")
    parser.add_argument("--output", "-o", type=Path, help="compressed if it ends in .gz (default: stdout)")
    args = parser.parse_args()
    data = json.dumps(Estate(args.nodes, args.seed, args.pod_size).dump(), indent=4).encode() + b"\n"
    if args.output:
        args.output.write_bytes(gzip.compress(data, mtime=0) if args.output.suffix == ".gz" else data)
    else:
        sys.stdout.buffer.write(data)


if __name__ == "__main__":
    main()
