"""Writes fixtures/ by running release 0.1.0, which is commit 8db0c30. From the repository's root:

    mkdir ../release && git archive 8db0c30 clusterman examples | tar -x -C ../release
    PYTHONPATH=../release:. .venv/bin/python -P tests/release/generate.py

Never run it on later code to make a test pass: the fixtures say what users already have. The release's modules are
named in strings, since they are the paths of that commit. It talks only to servers of its own, on loopback.
"""

import ast
import base64
import contextlib
import inspect
import json
import os
import sqlite3
import tempfile
import typing
from pathlib import Path
from unittest import mock

import msgspec
import typer

from tests.release import scene, surface
from tests.release.dynamo import serve_dynamodb
from tests.release.scene import START
from tests.release.surface import FIXTURES, released
from tests.support.api_server import StandIn

_MORE = {
    "cli.wiring": "Adapters build_autoscaler",
    # The docstrings of ports.py name these.
    "errors": "ActionError ObservationError SettlingError StorageError UnconfirmedError",
    "core.nodes": "INTERRUPTED_TAINT",
    # The parts of a World.
    "simulator.cloud": "SimulatedCloud SimulatedGroup",
    "simulator.cluster": "SimulatedCluster Workload make_pod",
    "simulator.faults": "Fault Faults",
    "simulator.store": "MemoryStore",
    "simulator.world": "Life",
}


def old(path):
    return released(f"clusterman.{path}")


def save(name, value):
    (FIXTURES / name).write_text(json.dumps(value, indent=1) + "\n")


def plain(value):
    return json.loads(msgspec.json.encode(value, order="deterministic"))


def settings_of(service_file):
    return old("config.loading:load_settings")(service_file, "prod", "web", None, None, ())


def python_surface(directory):
    root = Path(released("clusterman").__file__).parent
    paths = [f"{module}:{name}" for module in ("clusterman", "clusterman.signals") for name in released(module).__all__]
    paths += [f"clusterman.ports:{name}" for name in surface.PROTOCOLS]
    for file in (root / "ports.py", root.parent / "examples/library.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("clusterman"):
                paths += [f"{node.module}:{alias.name}" for alias in node.names]
    paths += [f"clusterman.{module}:{name}" for module, names in _MORE.items() for name in names.split()]
    made = scene.instances(settings_of(scene.install(directory)))
    facts = {path: surface.python_facts(released(path), made.get(released(path))) for path in paths}

    def reach(kind):
        for inner in typing.get_args(kind):
            reach(inner)
        if inspect.isclass(kind) and kind.__module__.startswith("clusterman") and kind not in seen:
            seen.add(kind)
            if surface.has_fields(kind) or hasattr(kind, "__members__"):
                facts.setdefault(f"{kind.__module__}:{kind.__name__}", surface.python_facts(kind, members=False))
            for hint in typing.get_type_hints(kind).values() if surface.has_fields(kind) else ():
                reach(hint)

    seen = set()
    for path in paths:
        reach(released(path))
    return dict(sorted(facts.items()))


def reason_codes():
    calls = [n for n in surface.package_nodes() if isinstance(n, ast.Call) and ast.unparse(n.func) == "Reason"]
    codes = surface.strings_in(node for call in calls for node in ast.walk(call.args[0]))
    return sorted(codes | old("core.plan:ALERTS") | old("core.record:FAILURES"))


def rich_memory():
    template = {
        "instance_type": "m5.xlarge",
        "weight": 2,
        "labels": {"team": "shop"},
        "taints": [{"key": "dedicated", "value": "shop", "effect": "NoExecute"}],
        "allocatable": {"cpu": 4000, "memory": 16 * 10**9, "pods": 110},
        "unknown": ["ephemeral-storage"],
        "overhead": {"cpu": 100},
        "ports": [{"number": 9100, "protocol": "UDP", "address": "10.0.0.1"}],
        "daemons": [{"namespace": "kube-system", "labels": {"app": "proxy"}}],
        "numa_zones": [{"name": "node-0", "levels": {"cpu": plain(old("core.nodes:Levels")(4000, 3900, 500))}}],
    }
    backoff = {"since": START - 60, "until": START + 540, "strikes": 2, "cause": "no capacity", "forbids_growth": True}
    group = {"recipe": "lt-1:3", "templates": [template], "grown_at": START - 400, "unfilled_since": START - 390}
    group |= {"fulfilled": 2, "backoff": backoff, "shielded": ["i-00000007"], "shielded_at": START - 20, "target": 2}
    rejection = {"pod": "shop/cart", "uid": "u-2", "node": "node-001", "time": START - 9, "resource": "cpu"}
    memory = {
        "observed_at": START - 60,
        "joined": ["i-00000001", "i-00000002"],
        "absences": {"i-00000006": {"since": START - 300, "saw_launch": True, "had_joined": True}},
        "starting": ["i-00000008"],
        "leaving": ["i-00000009"],
        "ended": {"i-00000009": START - 70},
        "drain_backoffs": {"i-00000002": START + 600},
        "peaks": [[START - 120, 9.5], [START - 60, 7]],
        "added": 3,
        "groups": {"b": group},
        "trials": {"u-1": {"fits_since": START - 50, "refused_through": START - 40, "futile_at": START - 30}},
        "rejections": [{**rejection, "requests": [["cpu", 2000]], "shortfall": 1500}],
        "recycling": {
            "marks": {"i-00000003": {"since": START - 100, "cause": "old", "why": "it is old", "in_kind": False}},
            "campaigns": {"old": {"since": START - 100, "failed_drains": 1, "failed_at": START - 80, "failure": "no"}},
            "passed_over": {"i-00000004": [START + 900, "it is protected"]},
        },
        "afforded": 8,
    }
    return msgspec.convert(memory, old("core.memory:Memory"))


def rich_records():
    """Three real cycles, then a record with every field that they leave empty."""
    world = scene.busy_world()
    policy = released("clusterman:Policy")(pool="web", max_capacity=20, max_tasks_to_kill=100, max_weight_to_remove=2)
    autoscaler = world.autoscaler(policy)
    records = [world.cycle(autoscaler) for _ in range(3)]
    first = plain(records[0])
    verdict = {"instance_id": "i-00000005", "node": "node-005", "group": "a"}
    outcome = {"time": START + 170, "action": "remove", "subject": "i-00000002", "result": "timed_out"}
    last = first | {
        "timestamp": START + 180,
        "time": old("core.wording:moment")(START + 180),
        "ok": False,
        "paused": True,
        "unpriced_instances": 1,
        "shares": [{"signal": "queue", "request": {"cpus": 1, "mem": 2, "disk": 3, "gpus": 4}}],
        "groups": [first["groups"][0] | {"shield": ["i-00000001"], "unshield": ["i-00000002"]}, first["groups"][1]],
        "removals": [first["removals"][0] | {"draining_since": START + 100, "always_drained": True}],
        "withdrawals": [verdict | {"reason": {"code": "needed_again", "message": "demand has returned"}}],
        "migrations": [{"name": "old", "phase": "inprogress", "left": 2, "message": "2 left", "obstacles": ["busy"]}],
        "outcomes": [outcome | {"message": "the drain of node-002 timed out"}],
    }
    return [*records, msgspec.convert(last, released("clusterman:Record"))]


def fill(store):
    sample, kind = old("core.metrics:Sample"), old("core.metrics:MetricType")
    store.set_pause(old("core.snapshot:Pause")(START + 0.5, START + 7200.25, "operator", "kernel upgrade"))
    store.set_offset(old("core.snapshot:Offset")(-2.5, START, START + 3600))
    store.save_memory(rich_memory())
    for record in rich_records():
        store.add_record(record)
    time = int(START)
    store.add_samples(
        [
            sample(kind.SYSTEM, scene.CPUS_KEY, time, 4.25),
            sample(kind.SYSTEM, scene.CPUS_KEY, time + 60, 6),
            sample(kind.METADATA, scene.MARKETS_KEY, time, {"<m5.xlarge, zone-a>": 6, "<m5.xlarge, zone-b>": 2}),
            sample(kind.APP, "web,queue_depth", time, 120),
        ]
    )


def write_sqlite(directory):
    service = scene.install(directory)
    fill(store := old("cli.wiring:Adapters")(settings_of(service)).store)
    store.close()
    with contextlib.closing(sqlite3.connect(directory / "clusterman.db")) as db:
        db.execute("VACUUM")
    (FIXTURES / "store.sqlite").write_bytes((directory / "clusterman.db").read_bytes())
    scene.run("metrics", "export", "-o", FIXTURES / "metrics.json.gz", *scene.pool_flags(service))


def write_config_map(directory):
    saved = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "clusterman-prod-web"}}

    def patch(request):
        for key, values in (request.body or {}).items():
            saved[key] = saved.get(key, {}) | values
        return 200, saved

    with StandIn(directory) as server:
        server.routes["clusterman-prod-web"] = patch
        fill(old("cli.wiring:Adapters")(settings_of(scene.install(directory, backend="kubernetes"))).store)
    save("config_map.json", saved)


def write_dynamodb(directory):
    with serve_dynamodb() as client:
        service = scene.install(directory, endpoint=client.meta.endpoint_url, backend="dynamodb")
        scene.run("storage", "create-tables", *scene.pool_flags(service))
        fill(old("cli.wiring:Adapters")(settings_of(service)).store)
        tables = {}
        for name in client.list_tables()["TableNames"]:
            table = client.describe_table(TableName=name)["Table"]
            definition = {key: table[key] for key in ("KeySchema", "AttributeDefinitions")}
            for index in table.get("GlobalSecondaryIndexes", ()):
                kept = {key: index[key] for key in ("IndexName", "KeySchema", "Projection")}
                definition.setdefault("GlobalSecondaryIndexes", []).append(kept)
            tables[name] = {"definition": definition, "items": plain(client.scan(TableName=name)["Items"])}
    save("dynamodb.json", tables)


def write_packed():
    memory, stored = rich_memory(), old("core.stored")
    # Format 2 is for a memory that format 1 makes too large, which would take thousands of instances.
    with mock.patch.object(stored, "pack", return_value=bytes(10**6)):
        tight = stored.pack_memory(memory, 400_000)
    packed = {"1": stored.pack_memory(memory, 400_000), "2": tight}
    save("packed_memory.json", {version: base64.b64encode(data).decode() for version, data in packed.items()})


def write_snapshot(directory):
    world, service = scene.busy_world(), scene.install(directory)
    store = old("cli.wiring:Adapters")(settings_of(service)).store
    store.save_memory(rich_memory())
    store.set_offset(old("core.snapshot:Offset")(1, START, START + 3600))
    scene.add_rarities(world)
    with scene.simulating(world), mock.patch("time.time", world.now):
        save("snapshot.json", json.loads(scene.run("snapshot", "-o", "-", *scene.pool_flags(service))))
    save("snapshot_decision.json", scene.run_json("plan", "--from", FIXTURES / "snapshot.json")[0])


def main():
    if Path(released("clusterman").__file__).parents[1].samefile(Path(__file__).parents[2]):
        raise SystemExit("this is the working tree's clusterman; put the release first in PYTHONPATH")
    for name in [name for name in os.environ if name.startswith(("AWS_", "KUBE", "CMAN_", "NOTIFY_", "PAASTA_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(
            AWS_ACCESS_KEY_ID="testing",
            AWS_SECRET_ACCESS_KEY="testing",
            AWS_EC2_METADATA_DISABLED="true",
            AWS_ENDPOINT_URL="http://127.0.0.1:9",
            AWS_CONFIG_FILE=os.devnull,
            KUBECONFIG=os.path.join(scratch, "no-kubeconfig"),
            XDG_STATE_HOME=scratch,
        )

        def fresh():
            return Path(tempfile.mkdtemp(dir=scratch))

        save("memory.json", plain(rich_memory()))
        save("records.json", plain(rich_records()))
        write_packed()
        for write in (write_sqlite, write_config_map, write_dynamodb, write_snapshot):
            write(fresh())
        save("python.json", python_surface(fresh()))
        save("protocols.json", {name: surface.protocol_demands(old(f"ports:{name}")) for name in surface.PROTOCOLS})
        save("commands.json", surface.command_facts(typer.main.get_command(old("cli.app:app"))))
        save("config.json", {f: surface.schema_facts(json.loads(scene.run("schema", f))) for f in ("service", "pool")})
        signals = old("config.signal_schema:BUILT_IN")
        save("signals.json", {name: surface.schema_facts(msgspec.json.schema(kind)) for name, kind in signals.items()})
        save("outputs.json", {command: scene.output_facts(command, fresh()) for command in scene.JSON_COMMANDS})
        save("served.json", scene.served_facts(fresh()))
        save("reason_codes.json", reason_codes())


if __name__ == "__main__":
    main()
