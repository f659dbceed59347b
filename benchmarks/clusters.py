"""Generated clusters for the planning benchmark, with the labels that Helm writes and a DaemonSet on every node."""

import functools
import itertools
import random

from msgspec import structs

from clusterman.core.devices import Device, DeviceRequest
from clusterman.core.groups import Group, Instance, InstanceType
from clusterman.core.nodes import Cluster, Node
from clusterman.core.pods import Claims, DisruptionBudget, Needs, Pod, PodTerm, Port, Role, Spread
from clusterman.core.resources import ATTACH_SLOTS, DEVICES, as_requests
from clusterman.core.selectors import HOSTNAME, ZONE_LABELS, NodeTerm, selector_of
from clusterman.core.snapshot import Snapshot

ZONE, NOW, PODS_PER_NODE = ZONE_LABELS[0], 1e9, 30
SIZE = {"cpu": 32_000, "memory": 128 * 2**30, "pods": 110}
AGENT = Needs((("cpu", 100), ("memory", 2**27), ("pods", 1))), {"k8s-app": "agent"}


def helm_labels(number):
    """Sorted, the first is the one that every workload shares."""
    labels = {"component": "server", "instance": f"release-{number // 10}", "name": f"chart-{number % 10}"}
    return {f"app.kubernetes.io/{key}": value for key, value in labels.items()}


def unique_labels(number):
    return {"app": f"app-{number}"}


def rule(name, labels):
    peers = selector_of(labels)
    return {
        "apart": {"anti_affinity": (PodTerm(HOSTNAME, peers, ("default",)),)},
        "zones": {"spread": (Spread(ZONE, peers),)},
        "hosts": {"spread": (Spread(HOSTNAME, peers),)},
        "port": {"ports": (Port(80),)},
    }.get(name, {})


def workload(rng, number, labels_of, only_rule=None, *, odd_sizes=False, small=False):
    """Unless `only_rule`, one in ten spreads over zones, one in ten keeps to one pod a node, and so on."""
    labels = labels_of(number)
    cpu = rng.randrange(100, 1900) if odd_sizes else rng.choice([100, 250, 500, 1000, 2000, 2000])
    memory = rng.randrange(256, 4096) if odd_sizes else rng.choice([256, 1024, 2048, 4096])
    mixed = {
        0: rule("zones", labels),
        1: rule("apart", labels),
        2: {"node_selector": selector_of({ZONE: rng.choice("abc")})},
        3: {"ports": (Port(1000 + number),)} if number % 50 == 3 else {},
    }
    requests = (("cpu", cpu // 2 if small else cpu), ("memory", memory * 2**20), ("pods", 1))
    return Needs(requests, **(rule(only_rule, labels) if only_rule else mixed.get(number % 10, {}))), labels


def snapshot(nodes, pending=0, *, labels=helm_labels, only_rule=None, odd_sizes=False, everywhere=None, groups=3):
    """Workloads of 30 running replicas, and of 25 pending ones (or of one, with `odd_sizes`).

    `everywhere` names the rule of a Deployment with one pod on every node. The pool is then half full.
    """
    rng = random.Random(0)
    running = [workload(rng, n, labels, only_rule, small=bool(everywhere)) for n in range(nodes)]
    edge = Needs((("cpu", 50), ("pods", 1)), **rule(everywhere, labels(-1))), labels(-1)
    members = []
    for n in range(nodes):
        kinds = [running[(n + k * 31) % nodes] for k in range(PODS_PER_NODE - 1 - bool(everywhere))]
        pods = [
            Pod("default", f"p-{n}-{k}", f"p-{n}-{k}", *kind, owner="rs")
            for k, kind in enumerate(kinds + [edge] * bool(everywhere))
        ]
        pods.append(Pod("kube-system", f"agent-{n}", f"agent-{n}", *AGENT, Role.DAEMON))
        where = {HOSTNAME: f"n{n}", ZONE: "abc"[n % groups % 3]}
        size = size_in(n % groups)
        members.append(Node(f"n{n}", f"i-{n}", (), where, capacity=size, allocatable=size, created=n, pods=tuple(pods)))
    replicas = 1 if odd_sizes else 25
    waiting = [workload(rng, nodes + n, labels, only_rule, odd_sizes=odd_sizes) for n in range(pending // replicas)]
    pods = tuple(Pod("default", f"w-{n}", f"w-{n}", *waiting[n // replicas], created=NOW) for n in range(pending))
    budgets = tuple(DisruptionBudget("default", f"b{n}", selector_of(running[n][1]), 10) for n in range(0, nodes, 2))
    return Snapshot(
        NOW, tuple(group(k, groups, nodes) for k in range(groups)), Cluster(tuple(members), pods, (), budgets)
    )


def with_claims(snapshot):
    """One workload in five has an EBS volume for each pod. A third of the nodes have 8 GPUs, which pods claim."""
    slots, driver, volumes = ATTACH_SLOTS + "ebs.csi.aws.com", "gpu.nvidia.com", {}
    attributes = ({"type": "gpu", "productName": "A100", "uuid": f"GPU-{n}"} for n in itertools.count())
    selectors = (f"device.driver == '{driver}' && device.attributes['{driver}'].type == 'gpu'",)
    gpu = ((DeviceRequest(driver, selectors, 1, driver),),)
    in_zone = {zone: ((NodeTerm(selector_of({ZONE: zone})),),) for zone in "abc"}

    @functools.cache
    def asking(needs, name, claims=None):
        return structs.replace(needs, requests=as_requests({**dict(needs.requests), name: 1}), claims=claims)

    def claiming(pod, zone, *, has_gpu, waiting=False):
        if pod.role is Role.DAEMON or pod.needs.node_selector or pod.needs.spread:
            return pod
        if has_gpu:
            return structs.replace(pod, needs=asking(pod.needs, DEVICES + driver, Claims(devices=gpu, waiting=waiting)))
        if pod.labels["app.kubernetes.io/name"] not in ("chart-4", "chart-5"):
            return pod
        volumes[f"default/{pod.name}"] = in_zone[zone]
        return structs.replace(pod, needs=asking(pod.needs, slots), claims=(pod.name,))

    def equipped(node):
        zone, gpus = node.labels[ZONE], 8 * (node.labels[ZONE] == "a")
        pods = tuple(claiming(pod, zone, has_gpu=n < gpus // 2) for n, pod in enumerate(node.pods))
        size = {**node.allocatable, slots: 25} | ({DEVICES + driver: gpus} if gpus else {})
        devices = tuple(Device(driver, {f"{driver}/{k}": v for k, v in next(attributes).items()}) for _ in range(gpus))
        taken = tuple(range(sum(pod.needs.claims is not None for pod in pods)))
        return structs.replace(node, capacity=size, allocatable=size, pods=pods, devices=devices, taken_devices=taken)

    cluster = snapshot.cluster
    nodes = tuple(map(equipped, cluster.nodes))
    pending = tuple(
        claiming(pod, "abc"[n % 3], has_gpu=n // 25 % 10 == 6, waiting=True) for n, pod in enumerate(cluster.pending)
    )
    return structs.replace(snapshot, cluster=structs.replace(cluster, nodes=nodes, pending=pending, volumes=volumes))


def size_in(group_number):
    """Each three groups, one a zone, have another size."""
    step = group_number // 3
    return {**SIZE, "cpu": SIZE["cpu"] + step % 8 * 4000, "memory": SIZE["memory"] + step // 8 * 2**35}


def group(number, groups, nodes):
    zone = "abc"[number % 3]
    instances = tuple(Instance(f"i-{n}", launched=0, zone=zone, type="t") for n in range(number, nodes, groups))
    return Group(f"g{number:03}", len(instances), instances=instances, zones=(zone,), types=(InstanceType("t"),))
