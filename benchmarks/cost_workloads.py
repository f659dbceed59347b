"""The instance types and the workloads of benchmarks/cost.py, and the least that a workload could cost."""

import csv
import importlib.util
import random
import sys
from collections import Counter
from typing import NamedTuple

import highspy

from clusterman.core.resources import CPU, MEMORY, PODS
from clusterman.simulator.instance_types import SimulatedType

MIB = 2**20
PHASES = ("morning", "peak", "night", "shift")
DAEMON = {CPU: 300, MEMORY: 500 * MIB, PODS: 1}
_GENERATIONS = ("5", "6a", "6i", "7i")


class App(NamedTuple):
    name: str
    millicpus: int
    mib: int
    replicas: tuple[int, ...]  # for each of PHASES
    rule: str = ""  # "zones" for a zone spread, or "apart" for an anti-affinity by node
    budget: bool = False  # a quarter of its pods may be unavailable


def read_types(data):
    """Returns the c, m and r types of four generations, from large to 16xlarge, by name."""
    sizes = ["large", "xlarge", *(f"{n}xlarge" for n in (2, 4, 8, 12, 16))]
    wanted = {f"{letter}{generation}.{size}" for letter in "cmr" for generation in _GENERATIONS for size in sizes}
    with open(data / "ec2" / "instance_types.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["type"] in wanted]
    return {
        row["type"]: SimulatedType(
            row["type"],
            allocatable={
                CPU: int(row["allocatable_millicpus"]),
                MEMORY: int(row["allocatable_mib"]) * MIB,
                PODS: min(int(row["max_pods"]), 110),
            },
            price=float(row["dollars_an_hour"]),
            catalogue={CPU: int(row["vcpus"]) * 1000, MEMORY: int(row["memory_mib"]) * MIB},
        )
        for row in rows
    }


def _replicas(rng, peak, millicpus, mib):
    """In the last phase, only workloads with more than 4 GiB for a cpu return to their peak."""
    morning, night, shift = (rng.uniform(*bounds) for bounds in ((0.3, 0.6), (0.15, 0.6), (0.1, 0.4)))
    if mib / 1024 > 4.01 * millicpus / 1000:
        shift = 1
    return tuple(max(1, round(share * peak)) for share in (morning, 1, night, shift))


def services(seed, data):
    """60 Deployments of small pods. Nearly half have a placement rule, and half have a disruption budget."""
    rng = random.Random(seed)
    sizes = rng.choices((100, 250, 500, 1000, 2000, 4000), weights=(3, 4, 5, 4, 2, 1), k=60)
    rules = rng.choices(("", "zones", "apart"), weights=(11, 6, 3), k=60)
    apps = []
    for number, (millicpus, rule) in enumerate(zip(sizes, rules, strict=True)):
        (gib_per_cpu,) = rng.choices((1, 2, 4, 8, 12), weights=(2, 2, 2, 1, 1))
        mib = millicpus * gib_per_cpu * 1024 // 1000
        peak = min(1 + round(rng.lognormvariate(1.7, 0.9)), 5 if rule == "apart" else 40)
        replicas = _replicas(rng, peak, millicpus, mib)
        apps.append(App(f"service-{number}", millicpus, mib, replicas, rule, budget=rng.random() < 0.5))
    return apps


def jobs(seed, data):
    """120 large pods at the peak, whose requests are drawn from Alibaba's trace."""
    with open(data / "pods" / "openb_pod_list_default.csv") as file:
        requests = [(int(row["cpu_milli"]), int(row["memory_mib"])) for row in csv.DictReader(file)]
    usable = [(millicpus, mib) for millicpus, mib in requests if 0 < millicpus <= 32_000 and 0 < mib <= 200_000]
    rng = random.Random(seed)
    drawn = Counter(rng.choices(usable, k=120))
    return [App(f"job-{n}", *shape, _replicas(rng, drawn[shape], *shape)) for n, shape in enumerate(drawn)]


def generators(data, path=None):
    """Returns a function of the seed for each workload. A Python file at `path` may define them instead."""
    if path is None:
        return {"services": lambda seed: services(seed, data), "jobs": lambda seed: jobs(seed, data)}
    spec = importlib.util.spec_from_file_location("outside_workloads", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return {"services": module.services, "jobs": module.jobs}


def lower_bound(types, apps, phase):
    """Returns the hourly cost of the cheapest instances that cover the total requests, as if pods could be split."""
    solver = highspy.Highs()
    solver.silent()
    solver.setOptionValue("threads", 1)  # as in the planner, because a process has one pool of HiGHS threads
    counts = [(kind, solver.addIntegral(obj=kind.price)) for kind in types]
    requests = {CPU: lambda app: app.millicpus, MEMORY: lambda app: app.mib * MIB, PODS: lambda app: 1}
    for name, request in requests.items():
        unit = MIB if name == MEMORY else 1
        needed = sum(request(app) * app.replicas[phase] for app in apps) / unit
        solver.addConstr(sum((kind.allocatable[name] - DAEMON[name]) / unit * n for kind, n in counts) >= needed)
    fewest_nodes = max((app.replicas[phase] for app in apps if app.rule == "apart"), default=1)
    solver.addConstr(sum(n for _, n in counts) >= fewest_nodes)
    solver.run()
    return solver.getInfo().mip_dual_bound
