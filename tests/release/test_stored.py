"""What release 0.1.0 wrote can still be read, whole."""

import base64
import gzip
import json
import shutil

import msgspec
import pytest

from clusterman.config.loading import load_settings
from tests.release import scene
from tests.release.dynamo import serve_dynamodb
from tests.release.scene import START
from tests.release.surface import FIXTURES, differences, fixture, released
from tests.support.api_server import StandIn

MetricType = released("clusterman.signals:MetricType")
EVERY_BACKEND = pytest.mark.parametrize("store", ["sqlite", "config_map", "dynamodb"], indirect=True)
WITH_HISTORY = pytest.mark.parametrize("store", ["sqlite", "dynamodb"], indirect=True)
WORDING = ("message", "obstacles")


def open_store(directory, **config):
    settings = load_settings(scene.install(directory, **config), "prod", "web", None, None, ())
    return released("clusterman.cli.wiring:Adapters")(settings).store


def plain(value):
    return json.loads(msgspec.json.encode(value, order="deterministic"))


@pytest.fixture
def sqlite(tmp_path):
    shutil.copy(FIXTURES / "store.sqlite", tmp_path / "clusterman.db")
    return open_store(tmp_path)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with StandIn(tmp_path_factory.mktemp("cluster")) as server:
        yield server


def open_config_map(cluster, body):
    cluster.routes[body["metadata"]["name"]] = lambda request: (200, body)
    return open_store(cluster.kubeconfig.parent, backend="kubernetes")


@pytest.fixture
def config_map(cluster):
    return open_config_map(cluster, fixture("config_map.json"))


@pytest.fixture(scope="module")
def dynamodb(tmp_path_factory):
    with serve_dynamodb() as client:
        for name, table in fixture("dynamodb.json").items():
            client.create_table(TableName=name, BillingMode="PAY_PER_REQUEST", **table["definition"])
            for item in table["items"]:
                binary = {key: {"B": base64.b64decode(value["B"])} for key, value in item.items() if "B" in value}
                client.put_item(TableName=name, Item=item | binary)
        yield open_store(tmp_path_factory.mktemp("dynamodb"), endpoint=client.meta.endpoint_url, backend="dynamodb")


@pytest.fixture
def store(request):
    return request.getfixturevalue(request.param)


@EVERY_BACKEND
def test_the_pause(store):
    pause = store.pause(START + 1)
    assert pause.since == START + 0.5
    assert pause.until == START + 7200.25
    assert pause.author == "operator"
    assert pause.reason == "kernel upgrade"


@EVERY_BACKEND
def test_the_offset(store):
    offset = store.offset(START + 1)
    assert offset.weight == -2.5
    assert offset.since == START
    assert offset.until == START + 3600


@EVERY_BACKEND
def test_the_memory(store):
    memory = store.memory()
    assert differences(fixture("memory.json"), plain(memory)) == []
    assert memory.joined == {"i-00000001", "i-00000002"}
    assert memory.groups["b"].backoff.strikes == 2
    assert memory.groups["b"].templates[0].allocatable["cpu"] == 4000
    assert memory.recycling.marks["i-00000003"].cause == "old"


@pytest.mark.parametrize("version", ["1", "2"])
def test_packed_memory(version, cluster):
    packed = fixture("packed_memory.json")[version]
    assert base64.b64decode(packed)[0] == int(version)
    store = open_config_map(cluster, fixture("config_map.json") | {"binaryData": {"memory": packed}})
    assert differences(fixture("memory.json"), plain(store.memory())) == []


@WITH_HISTORY
def test_the_records(store):
    assert differences(fixture("records.json"), plain(store.records(0, START + 3600, 10))) == []


@EVERY_BACKEND
def test_the_latest_record(store):
    [record] = store.records(0, START + 3600, 1)
    assert differences(fixture("records.json")[-1], plain(record)) == []
    assert record.removals[0].node == "node-003"
    assert record.withdrawals[0].reason.code == "needed_again"
    assert record.outcomes[0].result == "timed_out"


@WITH_HISTORY
def test_the_metrics(store):
    assert store.series(MetricType.SYSTEM, scene.CPUS_KEY, 0, START + 60) == [(START, 4.25), (START + 60, 6)]
    markets = {"<m5.xlarge, zone-a>": 6, "<m5.xlarge, zone-b>": 2}
    assert store.series(MetricType.METADATA, scene.MARKETS_KEY, 0, START) == [(START, markets)]
    assert store.series(MetricType.APP, "web,queue_depth", 0, START) == [(START, 120)]
    assert store.metric_keys(MetricType.APP, "web,") == ["web,queue_depth"]


def test_the_sqlite_file_takes_new_records(sqlite):
    [latest] = sqlite.records(0, START + 3600, 1)
    sqlite.add_record(msgspec.structs.replace(latest, timestamp=START + 240))
    assert [record.timestamp - START for record in sqlite.records(0, START + 3600, 10)] == [0, 60, 120, 180, 240]


def test_record_json_decodes():
    records = msgspec.json.decode((FIXTURES / "records.json").read_bytes(), type=list[released("clusterman:Record")])
    assert differences(fixture("records.json"), plain(records)) == []
    assert records[0].version == 1


@pytest.mark.usefixtures("sqlite")
def test_history_prints_the_records_as_they_were(tmp_path):
    printed = scene.run_json("history", "--until", "2026-01-02", *scene.pool_flags(scene.install(tmp_path)))
    assert differences(fixture("records.json"), printed) == []


@pytest.mark.parametrize(("name", "pack"), [("snapshot.json", bytes), ("snapshot.json.gz", gzip.compress)])
def test_a_snapshot_gives_the_same_decision(name, pack, tmp_path):
    (tmp_path / name).write_bytes(pack((FIXTURES / "snapshot.json").read_bytes()))
    [decision] = scene.run_json("plan", "--from", tmp_path / name)
    assert differences(fixture("snapshot_decision.json"), decision, ignoring=WORDING) == []


def test_exported_metrics_import_and_export_again(tmp_path):
    flags = scene.pool_flags(scene.install(tmp_path))
    scene.run("metrics", "import", FIXTURES / "metrics.json.gz", *flags)
    assert open_store(tmp_path).series(MetricType.SYSTEM, scene.CPUS_KEY, 0, START) == [(START, 4.25)]
    scene.run("metrics", "export", "-o", tmp_path / "again.json.gz", *flags)
    then, now = (
        json.loads(gzip.decompress(file.read_bytes()))
        for file in (FIXTURES / "metrics.json.gz", tmp_path / "again.json.gz")
    )
    assert differences(then, now) == []
