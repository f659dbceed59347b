"""A busy simulated pool, and the command run on it. Only released paths are used, so any version can run this."""

import contextlib
import io
import json
import os
import runpy
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import urllib3
from msgspec import structs
from prometheus_client.parser import text_string_to_metric_families

from tests.release.surface import FIXTURES, json_facts, released
from tests.support.api_server import StandIn, listing

START = 1_767_225_600.0
CPUS_KEY = "cpus_allocated|cluster=prod,pool=web.kubernetes"
MARKETS_KEY = "fulfilled_capacity|cluster=prod,pool=web.kubernetes"
_POOL = {
    "resource_groups": [{"asg": {"names": ["a", "b"]}}],
    "scaling_limits": {"max_capacity": 20, "max_tasks_to_kill": 100},
    "node_migration": {"trigger": {"event": True}},
}
_LABELS_WITH_SET_VALUES = {
    "clusterman_alert": ("alert",),
    "clusterman_autoscaler_max_capacity": ("alert_on_max_capacity",),
    "clusterman_cycle_seconds": ("kind", "le"),
    "clusterman_errors": ("kind",),
    "clusterman_leader": ("cluster", "pool", "dry_run"),
    "clusterman_pending_pods": ("fate",),
    "clusterman_removals": ("result",),
}
_MIGRATION = {
    "metadata": {"name": "old", "labels": {"clusterman.yelp.com/migration_status": "pending"}},
    "spec": {"cluster": "prod", "pool": "web", "condition": {"trait": "uptime", "operator": "lt", "target": "60"}},
}


def busy_world(start=START, scheduler="kubernetes"):
    """Its nodes are full, lightly used, idle, stale, protected and missing; one pending pod fits and one cannot."""
    make_pod = released("clusterman.simulator.cluster:make_pod")
    pool = released("clusterman:PoolId")("prod", "web", scheduler)
    world = released("clusterman.simulator.world:World")(start=start, pool=pool)
    size = {"cpu": 4000, "memory": 16 * 10**9, "pods": 110}
    world.add_group("a", 6, allocatable=size, price=0.2)
    world.add_group("b", 2, allocatable=size, price=0.1, zones=("zone-b",))
    world.cluster.bind(make_pod("full", 3.5, 1000), "node-001")
    world.cluster.deploy(make_pod("light", 0.5, 500), 1)
    world.tick()
    world.cluster.bind(make_pod("moving", 0.25, 100), "node-003")
    world.cloud.mark_stale(["i-00000003"], stale=True)
    world.cloud.change("i-00000004", protection="it is protected from scale-in")
    world.cluster.remove_node("node-006")
    for pod in (make_pod("waiting", 1, created=start - 5), make_pod("huge", 64, created=start - 5)):
        world.cluster.pending[pod.uid] = pod
    return world


def add_rarities(world):
    """What `status` shows only now and then."""
    zone, levels = released("clusterman.core.nodes:NumaZone"), released("clusterman.core.nodes:Levels")
    world.cluster.change("node-001", numa_zones=(zone("node-0", {"cpu": levels(4000, 4000, 500)}),))
    world.cluster.taint("node-005", START - 30)
    condition = released("clusterman.core.migrations:Condition")("uptime", "lt", "60")
    migration = released("clusterman.core.migrations:Migration")(
        name="old", condition=condition, created=START - 60, label_selectors=("team=shop",)
    )
    usual = world.cluster.cluster
    world.cluster.cluster = lambda: structs.replace(usual(), migrations=(migration,))


def install(directory, *, scheduler="kubernetes", endpoint="http://127.0.0.1:9", pool=None, **storage):
    """Writes the config of prod/web, and gives its service file. A StandIn in the same directory is its cluster."""
    cluster = {"aws_region": "us-west-2", "kubeconfig_path": str(directory / "kubeconfig")}
    cluster["warning_queue_url"] = f"{endpoint}/1/warnings"
    service = {
        "aws": {"endpoint_url": endpoint},
        "clusters": {"prod": cluster | ({"mesos_master_fqdn": "127.0.0.1"} if scheduler == "mesos" else {})},
        "storage": {"path": "clusterman.db", "records_days": 36500, "metrics_days": 36500, **storage},
    }
    (directory / "prod").mkdir(exist_ok=True)
    (directory / f"prod/web.{scheduler}").write_text(json.dumps(pool or _POOL))
    (directory / "clusterman.yaml").write_text(json.dumps(service))
    return directory / "clusterman.yaml"


def pool_flags(service_file):
    return "--env-config-path", service_file, "--cluster", "prod", "--pool", "web"


def simulating(world):
    return mock.patch.multiple(released("clusterman.cli.wiring:Adapters"), cloud=world.cloud, scheduler=world.cluster)


def run(*arguments, statuses=(0,)):
    """`python -m clusterman`, in this process. Gives what it printed."""
    output, errors = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["clusterman", *map(str, arguments)]),
        mock.patch("signal.signal"),
        mock.patch("logging.root.handlers", []),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(errors),
    ):
        try:
            runpy.run_module("clusterman", run_name="__main__")
        except SystemExit as end:
            if (end.code or 0) not in statuses:
                raise AssertionError(f"{arguments} ended with {end.code}: {errors.getvalue()}") from None
    return output.buffer.getvalue().decode()


def run_json(*arguments, **keywords):
    return [json.loads(line) for line in run(*arguments, "--json", **keywords).splitlines()]


_DEMAND = "--demand {directory}/demand.csv --node cpus=8,mem=32768,price=0.4"
JSON_COMMANDS = (
    "autoscale --once --dry-run {pool}",
    "disable --until 2h --reason upgrade {pool}",
    "doctor {pool}",
    "enable {pool}",
    "history {pool}",
    "list-clusters --env-config-path {service}",
    "list-pools --cluster prod --env-config-path {service}",
    "manage --mark-stale --dry-run {pool}",
    "manage --target-capacity 12 --dry-run {pool}",
    "metrics list {pool}",
    "migrate uptime lt 1h {pool}",
    "migrate-stop {pool}",
    "node-info",
    "offset 2 --until 2h {pool}",
    "plan --from {fixtures}/snapshot.json",
    "signal test {pool}",
    f"simulate {_DEMAND}",
    "status --show-migrations {pool}",
    f"tune --max-unmet 50% {_DEMAND}",
    "why {pool}",
    "why node/node-003 {pool}",
    "why pod/default/waiting {pool}",
)


def output_facts(command, directory):
    """The fields that one of JSON_COMMANDS prints, on the busy pool with the released SQLite file as its store."""
    world, service = busy_world(), install(directory)
    add_rarities(world)
    (directory / "clusterman.db").write_bytes((FIXTURES / "store.sqlite").read_bytes())
    rows = [f"{START + 300 * step:.0f},{20 + step % 3 * 4}\n" for step in range(13)]
    (directory / "demand.csv").write_text("".join(["timestamp,cpus\n", *rows]))
    places = {"directory": directory, "service": service, "fixtures": FIXTURES}
    words = [
        part
        for word in command.split()
        for part in (pool_flags(service) if word == "{pool}" else [word.format(**places)])
    ]
    with StandIn(directory) as server, simulating(world), mock.patch("time.time", return_value=START + 200):
        server.routes["nodemigrations"] = lambda request: listing(_MIGRATION)
        # `doctor` finds that there is no AWS.
        return json_facts(run_json(*words, statuses=(0, 1) if words[0] == "doctor" else (0,)))


def instances(settings):
    """One of each class whose constructor sets public attributes, by the class."""
    world = busy_world()
    autoscaler = world.autoscaler()
    things = [world, world.cloud, world.cluster, world.store, world.faults, world.cloud.by_id["a"]]
    things += [autoscaler, autoscaler.manager, released("clusterman.cli.wiring:Adapters")(settings)]
    things += [released("clusterman.signals:PendingPodsSignal")()]
    things += [released("clusterman.simulator.cloud:SimulatedCloud")(world.now, world.faults)]
    return {type(thing): thing for thing in things}


def served_facts(directory):
    """The routes and metrics of `autoscale` and `drainer`, each in a process of its own, with a queue to read."""
    with StandIn(directory) as queue, contextlib.ExitStack() as stack:
        url = f"http://127.0.0.1:{queue.server_port}"
        queue.routes[""] = _one_message
        requests = {"type": "tests.release.scene:Everything"}
        pool = {key: _POOL[key] for key in ("resource_groups", "scaling_limits")}
        pool |= {"draining": {"interruption_queue_url": f"{url}/1/notices"}, "autoscale_signal": requests}
        # The daemon of a Kubernetes pool watches the API server, and so cannot be given the simulated cluster.
        flags = pool_flags(install(directory, scheduler="mesos", endpoint=url, pool=pool))
        daemons = {name: stack.enter_context(_daemon(name, *flags)) for name in ("autoscale", "drainer")}
        return {name: _scrape(*daemon, cycles=name == "autoscale") for name, daemon in daemons.items()}


class Everything(released("clusterman.signals:Signal")):
    def evaluate(self, context):
        return released("clusterman.signals:Request")(cpus=8, mem=1000, disk=0, gpus=0)


def _one_message(request):
    time.sleep(0.05)
    return 200, {"Messages": [{"MessageId": "1", "ReceiptHandle": "1", "Body": "{}"}]}


@contextlib.contextmanager
def _daemon(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    roots = [Path(released("clusterman").__file__).parents[1], Path(__file__).parents[2]]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, roots))}
    command = [sys.executable, "-P", __file__, *map(str, arguments), "--listen", address, "--log-level", "error"]
    with subprocess.Popen(command, env=environment) as process:
        try:
            yield process, address
        finally:
            process.kill()


def _scrape(process, address, *, cycles):
    def get(path, method="GET"):
        return urllib3.request(method, f"http://{address}{path}", retries=False, timeout=10)

    awaited = ["\nclusterman_notices", *(["\nclusterman_pending_pods"] if cycles else [])]
    deadline, text = time.monotonic() + 30, ""
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            text = get("/metrics").data.decode()
            if all(name in text for name in awaited) and get("/readyz").status == 200:
                text = get("/metrics").data.decode()
                break
        time.sleep(0.05)
    routes = [
        f"{method} {path} gives {reply.status} {reply.headers['Content-Type'].partition(';')[0]}"
        for path in ("/", "/healthz", "/readyz", "/metrics")
        for method in ("GET", "HEAD")
        for reply in [get(path, method)]
    ]
    metrics = set()
    for family in text_string_to_metric_families(text):
        for sample in family.samples if family.name.startswith("clusterman_") else ():
            if not sample.name.endswith("_created"):
                metrics.add(f"{sample.name}{{{','.join(sorted(sample.labels))}}} {family.type}")
                shown = _LABELS_WITH_SET_VALUES.get(family.name, ())
                metrics |= {f"{sample.name} has {k}={v}" for k, v in sample.labels.items() if k in shown}
    return {"routes": routes, "metrics": sorted(metrics)}


if __name__ == "__main__":
    with simulating(busy_world(time.time(), "mesos")):
        runpy.run_module("clusterman", run_name="__main__")
