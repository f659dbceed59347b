import json
import random
import threading
import time
import uuid
from decimal import Decimal

import boto3
import pytest
from typer.testing import CliRunner

from clusterman import Autoscaler, PoolId, PoolManager
from clusterman.aws.dynamo import layout
from clusterman.aws.dynamo.requests import IN_A_CYCLE, Tables
from clusterman.aws.dynamo.setup import create_tables
from clusterman.aws.dynamo.store import DynamoStore
from clusterman.aws.session import Session
from clusterman.cli.app import app
from clusterman.cli.options import PoolOptions
from clusterman.core.memory import Absence, Mark, Recycling, Trial
from clusterman.core.metrics import pool_key, spot_price_key
from clusterman.core.plan import Action, Lowering, Outcome, Reason, Removal, Result, Verdict
from clusterman.core.pods import Rejection
from clusterman.errors import ConfigError, StorageError
from clusterman.history import required_series
from clusterman.signals.base import RequiredMetric
from clusterman.traces.metrics_file import read_metrics, write_metrics
from tests.support.builders import *
from tests.support.lab.aws import REGION
from tests.support.store_contract import *

POOL = PoolId("simulated", "default")
STATE = "clusterman_cluster_state"
SYSTEM, METADATA, APP = "clusterman_system_metrics", "clusterman_metadata", "clusterman_app_metrics"
ENTITY = "simulated.default.kubernetes"
DIMENSIONS = "|cluster=simulated,pool=default.kubernetes"
DAY = 86400


class Clock:
    def __init__(self):
        self.time, self.sleeps = 0, []

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.time += seconds


@pytest.fixture(scope="module")
def session(moto_server):
    return Session(REGION, moto_server.door.url)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def tables(moto, session, clock):
    # A busy machine must not look like an unreachable table.
    tables = Tables(STATE, session, session, clock, structs.replace(IN_A_CYCLE, seconds=30), clock.now)
    list(create_tables(tables))
    moto.door.calls.clear()
    return tables


@pytest.fixture
def store(tables, clock):
    return DynamoStore(tables, POOL, clock)


@pytest.fixture(scope="module")
def table(moto_server):
    """The tables as Clusterman uses them, without the proxy."""
    return (
        boto3.Session("testing", "testing", region_name=REGION).resource("dynamodb", endpoint_url=moto_server.url).Table
    )


@pytest.fixture
def installation(moto, tmp_path, session, monkeypatch):
    """Writes the service file, and returns the pool's adapters."""
    monkeypatch.setattr("clusterman.wiring.clients.Clients.session", session)  # a new one takes 0.2 s
    monkeypatch.setenv("CMAN_ENV_CONFIG_PATH", str(tmp_path / "clusterman.yaml"))
    (tmp_path / "simulated").mkdir()
    (tmp_path / "simulated/default.kubernetes").write_text("resource_groups: [{asg: {name: a}}]")

    def install(account=123456789012, **module):
        service = {
            "clusters": {"simulated": {"aws_region": REGION, "aws_account_number": account}},
            "aws": {"endpoint_url": moto.door.url},
            "module_config": [{"namespace": "clusterman_metrics", "config": module}],
        }
        (tmp_path / "clusterman.yaml").write_text(json.dumps(service))
        return PoolOptions("simulated").adapters()

    return install


def clusterman(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--cluster", "simulated"], catch_exceptions=False)


def on(world, store, signal=None):
    return Autoscaler(POOL, generous(), PoolManager(world.cloud, world.cluster, world), store, signal=signal)


def present_day(nodes):
    world = World(start=time.time() - 30)
    world.add_group("a", nodes, allocatable=size())
    return world


def items(table):
    return table.scan()["Items"]


def refusal(code, status=400):
    return status, json.dumps({"__type": f"com.amazonaws.dynamodb.v20120810#{code}", "message": code})


def replies(*staged):
    staged = iter(staged)
    return lambda parameters: next(staged, None)


def test_clustermans_pause_and_offset_are_honoured(store, table):
    world = pool(2)
    now = int(world.now())
    table(STATE).put_item(Item={"state": "autoscaler_capacity_offset", "entity": ENTITY, "timestamp": 1, "offset": 3})
    pause = {"state": "autoscaler_paused", "entity": ENTITY, "timestamp": now - 9, "expiration_timestamp": now}
    table(STATE).put_item(Item=pause)
    table(STATE).put_item(Item={"state": "autoscaler_paused", "entity": "simulated.default.mesos", "timestamp": 1})
    assert (on(world, store, Asks(cpus=28)).run().paused, desired(world)) == (True, [2])
    world.sleep(1)
    assert (on(world, store, Asks(cpus=28)).run().ok, desired(world)) == (True, [13])
    table(STATE).put_item(Item={**pause, "expiration_timestamp": "soon"})
    assert "expiration_timestamp is not a number" in store.pause(now).reason
    table(STATE).put_item(Item={**pause, "expiration_timestamp": None})
    assert (store.pause(now).until, store.pause(now).reason) == (None, "")


def test_clusterman_can_read_what_we_write(store, table):
    store.set_pause(Pause(10.5, 20.5, "ops", "failover"))
    store.set_offset(Offset(5.0, 10))
    state = {item.pop("state"): item for item in items(table(STATE))}
    assert state["autoscaler_capacity_offset"] == {"entity": ENTITY, "timestamp": 10, "offset": 5}
    # Clusterman calls int() on the text.
    assert [str(state["autoscaler_paused"][name]) for name in ("timestamp", "expiration_timestamp")] == ["10", "20"]
    table(STATE).put_item(Item={**state["autoscaler_paused"], "state": "autoscaler_paused", "expiration_timestamp": 99})
    assert store.pause(50) == Pause(10.5, 99, "ops", "failover")

    store.add_samples(
        [
            Sample(MetricType.SYSTEM, "a|x=1", 7, 0.1),
            Sample(MetricType.METADATA, "b|x=1", 7, {"<m5.large, us-west-2a>": 2}),
            Sample(MetricType.APP, "web,c|x=1,y=2", 7, 3),
        ]
    )
    common = {"timestamp": 7, "expiration_timestamp": 7 + 90 * DAY}
    assert items(table(SYSTEM)) == [{"key": "a|x=1", "value": Decimal("0.1"), **common}]
    assert items(table(METADATA)) == [{"key": "b|x=1", "<m5.large, us-west-2a>": 2, **common}]
    (item,) = items(table(APP))
    assert item.pop("gsi_partition") in range(10)
    assert item == {"key": "web,c|x=1,y=2", "value": 3, "app_timestamp": "web,7", **common}


def test_signals_read_clustermans_metrics(store, table, moto, clock):
    now = clock.time = 1_700_000_000

    def put(name, key, age, value, **others):
        table(name).put_item(Item={"key": key, "timestamp": now - age, "value": Decimal(value), **others})

    for partition, (name, age) in enumerate([("jobs.a", 0), ("old.jobs", 601), ("other", 0), *[("my.jobs", 600)] * 7]):
        put(APP, f"web,{name}", age, "0.1", gsi_partition=partition, app_timestamp=f"web,{now - age}")
    found = required_series(store, POOL, "web", RequiredMetric("jobs", MetricType.APP, 10, regex=True), now)
    assert found == {"jobs.a": [(now, 0.1)], "my.jobs": [(now - 600, 0.1)]}
    assert moto.door.actions() == ["Query"] * 12  # ten partitions and two series

    put(SYSTEM, "cpus_allocated|cluster=c,pool=p", 180, 1, expiration_timestamp=now - 1)
    put(SYSTEM, "cpus_allocated|cluster=c,pool=p", 120, 2, expiration_timestamp=now)
    put(SYSTEM, "cpus_allocated|cluster=c,pool=p", 60, 3)
    put(SYSTEM, "cpus_allocated|cluster=c,pool=p.mesos", 60, 4)
    metric = RequiredMetric("cpus_allocated", MetricType.SYSTEM, 10)
    assert required_series(store, PoolId("c", "p", "mesos"), "p", metric, now) == {
        "cpus_allocated": [(now - 120, 2), (now - 60, 4)]
    }
    assert required_series(store, PoolId("c", "p"), "p", metric, now) == {"cpus_allocated": []}


def test_history_expires_before_dynamodb_deletes_it(tables, store, clock):
    (record,) = minutes(pool(1), 1)
    store.add_record(record)
    store.add_samples([Sample(MetricType.SYSTEM, "a", int(record.timestamp), 1)])
    DynamoStore(tables, POOL, clock, metrics_days=math.inf).add_samples([Sample(MetricType.SYSTEM, "b", 0, 1)])
    left = []
    for days in (13.9, 14.1, 90.1):
        clock.time = record.timestamp + days * DAY
        left.append((len(store.records(0, math.inf, 9)), store.metric_keys(MetricType.SYSTEM, "")))
    assert left == [(1, ["a", "b"]), (0, ["a", "b"]), (0, ["b"])]


def test_a_clock_a_year_ahead_for_two_cycles_loses_no_history_and_blocks_no_later_write(tables):
    world = present_day(2)
    store, start = DynamoStore(tables, POOL, world), world.now()
    first = on(world, store, Asks(cpus=5.6)).run()

    ahead = World(start=start + 365 * DAY)
    ahead.add_group("a", 2, allocatable=size())
    for _ in range(2):
        on(ahead, DynamoStore(tables, POOL, ahead), Asks(cpus=5.6)).run()
        ahead.sleep(60)
    during, key = DynamoStore(tables, POOL, ahead), pool_key("cpus_allocated", POOL)
    assert during.records(0, start, 9) == [first]
    assert len(during.series(MetricType.SYSTEM, key, 0, start)) == 1

    world.sleep(20)
    latest = on(world, store, Asks(cpus=5.6)).run()
    assert store.records(0, math.inf, 1) == [latest]
    assert store.records(0, math.inf, 9) == [first, latest]
    assert store.memory().observed_at == latest.timestamp


def test_a_clock_step_does_not_end_a_cooldown(tables, session, moto, clock):
    stepping = Tables(STATE, session, session, clock, structs.replace(IN_A_CYCLE, attempts=1), elapsed=lambda: 0)
    store = DynamoStore(stepping, POOL, clock)
    moto.door.spoil["GetItem"] = replies(refusal("InternalServerError", 500))
    for _ in range(2):
        with pytest.raises(StorageError, match="InternalServerError"):
            store.memory()
        clock.time += 3600


@pytest.mark.parametrize(
    "answer",
    [
        refusal("ThrottlingException"),
        refusal("ServiceUnavailable", 503),
        refusal("AccessDeniedException"),
        "lose the reply",
    ],
    ids=["throttled", "unavailable", "denied", "lost"],
)
def test_a_failed_read_is_never_an_empty_value(tables, session, moto, clock, answer):
    policy = structs.replace(IN_A_CYCLE, attempts=1, cooldown_seconds=0)
    store = DynamoStore(Tables(STATE, session, session, clock, policy), POOL, clock)
    moto.door.spoil.update(dict.fromkeys(("GetItem", "Query", "Scan"), lambda parameters: answer))
    for read in (
        store.memory,
        lambda: store.pause(0),
        lambda: store.offset(0),
        lambda: store.records(0, 9, 9),
        lambda: store.series(MetricType.SYSTEM, "a", 0, 9),
        lambda: store.metric_keys(MetricType.SYSTEM, ""),
        lambda: store.metric_keys(MetricType.APP, "web,"),
    ):
        with pytest.raises(StorageError):
            read()


def test_every_page_is_read(store, table, moto):
    for second in range(4):
        table(SYSTEM).put_item(Item={"key": "a", "timestamp": second, "value": second, "padding": "x" * 350_000})
    assert store.series(MetricType.SYSTEM, "a", 0, 9) == [(second, second) for second in range(4)]
    assert moto.door.actions() == ["Query"] * 2


def test_unprocessed_items_are_sent_again_with_back_off(store, moto, clock):
    samples = [Sample(MetricType.SYSTEM, "a", second, 1) for second in range(30)]
    left = [{"PutRequest": {"Item": layout.sample_item(sample, 1)}} for sample in samples[3:5]]
    partly = 200, json.dumps({"UnprocessedItems": {SYSTEM: left}})
    moto.door.spoil["BatchWriteItem"] = replies(partly, partly, refusal("ProvisionedThroughputExceededException"))
    store.add_samples(samples)
    # The staged replies claim to have written the rest of the first 25.
    assert [second for second, _ in store.series(MetricType.SYSTEM, "a", 0, 99)] == [3, 4, 25, 26, 27, 28, 29]
    assert clock.sleeps == [0.05, 0.1]
    assert moto.door.actions().count("BatchWriteItem") == 5  # botocore retried the throttled one

    moto.door.spoil["BatchWriteItem"] = lambda parameters: partly
    with pytest.raises(StorageError, match="left 2 of a batch unwritten; raise its write capacity"):
        store.add_samples(samples)
    assert (store.pause(0), store.records(0, 1, 1)) == (None, [])  # the other tables are still read


@pytest.mark.parametrize(
    "bad", [("a", math.nan), ("a", 1e200), ("", 1), ("é" * 501, 1), (pool_key("decision_records", POOL), 1)]
)
def test_no_sample_is_sent_if_one_is_invalid(moto, session, clock, bad):
    store = DynamoStore(Tables(STATE, session, session, clock, IN_A_CYCLE), POOL, clock)
    with pytest.raises(StorageError, match=r"beyond DynamoDB's numbers|cannot name a metric"):
        store.add_samples([Sample(MetricType.SYSTEM, "a", 1, 1), Sample(MetricType.METADATA, bad[0], 1, bad[1])])
    assert moto.door.calls == []


def test_a_silent_service_is_waited_for_once_and_the_pool_grows(store, session, moto, clock):
    impatient = Tables(STATE, session, session, clock, structs.replace(IN_A_CYCLE, seconds=0.05))
    released, arrived = threading.Event(), threading.Event()
    moto.door.spoil["GetItem"] = lambda parameters: arrived.set() or (released.wait(60) and (200, "{}"))
    world = pool(5)
    record = on(world, DynamoStore(impatient, POOL, clock), Asks(cpus=28)).run()
    released.set()
    assert arrived.wait(60)
    assert (desired(world), moto.door.actions()) == ([10], ["GetItem"])
    assert "no answer came in 0.05 s" in message(record, "store_failed")


@pytest.mark.parametrize("code", ["ProvisionedThroughputExceededException", "ThrottlingException"])
def test_a_throttled_request_gets_four_attempts_and_a_short_back_off(store, moto, monkeypatch, code):
    sleeps = []
    monkeypatch.setattr("botocore.endpoint.time.sleep", sleeps.append)
    moto.door.spoil["GetItem"] = lambda parameters: refusal(code)
    with pytest.raises(StorageError, match=code):
        store.memory()
    assert sleeps == [0.05, 0.1, 0.2]


def test_a_failing_table_cools_down_and_the_pause_is_still_read(store, moto, clock):
    store.set_pause(Pause(0))
    moto.door.spoil["BatchWriteItem"] = lambda parameters: "lose the reply"
    world = pool(5)
    record = on(world, store, Asks(cpus=28)).run()
    assert (record.paused, record.ok, moto.door.actions().count("BatchWriteItem")) == (True, False, 4)
    assert store.pause(0) == Pause(0)
    with pytest.raises(StorageError):
        store.records(0, 1, 1)
    moto.door.spoil = {"GetItem": replies(refusal("InternalServerError", 500))}
    clock.time += 10
    assert on(world, store).run().ok


def test_missing_tables_block_removal_and_give_a_hint(moto, session, clock):
    world = pool(5)
    store = DynamoStore(Tables(STATE, session, session, clock, structs.replace(IN_A_CYCLE, seconds=30)), POOL, clock)
    record = on(world, store).run(finish_removals=True)
    assert (desired(world), clock.sleeps) == ([5], [])
    assert "clusterman storage create-tables" in message(record, "store_failed")


def test_a_former_leader_writes_no_memory(tables, clock, moto):
    with pytest.raises(StorageError, match="another replica"):
        DynamoStore(tables, POOL, clock, leading=lambda: False).save_memory(Memory(added=1))
    assert moto.door.calls == []


def test_five_thousand_nodes_fit_in_an_item(store, table):
    draw = random.Random(0)
    (record,) = minutes(pool(1), 1)

    def uids(count):
        return tuple(str(uuid.UUID(int=draw.getrandbits(128))) for _ in range(count))

    def times(names):
        return {name: record.timestamp - draw.random() * 600 for name in names}

    ids = [f"i-0{draw.getrandbits(64):016x}" for _ in range(5000)]
    names = {i: f"ip-10-{draw.randrange(256)}-{draw.randrange(256)}-{draw.randrange(256)}.ec2.internal" for i in ids}
    now = record.timestamp
    memory = Memory(
        joined=frozenset(ids),
        leaving=frozenset(ids),
        absences={i: Absence(now, had_joined=True) for i in ids[:2500]},
        drain_backoffs=times(ids[2500:]),
        trials={uid: Trial(now) for uid in uids(5000)},
        rejections=tuple(Rejection(uid[:20], uid, names[ids[0]], now, "cpu") for uid in uids(5000)),
        recycling=Recycling({i: Mark(now, "uptime", "it has been up for 31 d") for i in ids}),
    )
    store.save_memory(memory)
    assert store.memory() == structs.replace(memory, rejections=memory.rejections[:200])
    with pytest.raises(StorageError, match="split the pool"):
        store.save_memory(Memory(joined=frozenset({draw.randbytes(400_000).hex()})))

    reason = Reason("surplus", "it is surplus")
    removals = tuple(Removal(i, names[i], "a", 1, Lowering.DECREMENT, reason, uids(3)) for i in ids)
    outcomes = [Outcome(at, Action.REMOVE, i, Result.DONE, names[i]) for i, at in times(ids).items()]
    outcomes[-1] = structs.replace(outcomes[-1], result=Result.FAILED)
    verdicts = tuple(Verdict(i, names[i], "a", reason) for i in ids)
    parts = [{"kept": verdicts}, {"removals": removals}, {"removals": removals, "outcomes": tuple(outcomes)}]
    for second, part in enumerate(parts):
        store.add_record(structs.replace(record, timestamp=now + second, **part))
    whole, shorter, shortest = store.records(0, math.inf, 9)
    assert (whole.kept, "record_shortened" in codes(whole)) == (verdicts, False)
    assert (len(shorter.removals), len(shortest.removals), shortest.outcomes[0]) == (5000, 200, outcomes[-1])
    assert "it had 5,000 removals" in message(shortest, "record_shortened")
    sizes = [len(item["body"].value) for name in (STATE, METADATA) for item in items(table(name))]
    assert max(sizes) <= 400_000


def test_a_dry_run_reads_the_tables_and_writes_beside_them(installation, tables, moto):
    pool, world = installation(), present_day(2)
    live = on(world, pool.store_for(lambda: True), Asks(cpus=5.6)).run()
    clusterman("offset", 3)
    assert not pool.settings.storage.path.exists()
    moto.door.calls.clear()
    world.sleep(1)
    dry_store = pool.store_for(lambda: True, dry_run=True)
    record = on(world, dry_store, Asks(cpus=5.6)).dry_run()
    dry_store.add_samples([Sample(MetricType.APP, "default,jobs", int(world.now()) + age, 1) for age in (-120, 0)])
    with pytest.raises(StorageError, match="dry run"):
        dry_store.save_memory(Memory())
    assert (record.ok, record.applied_target, set(moto.door.actions()) - {"Query"}) == (True, 5, {"GetItem"})

    pool.store_in("sqlite").add_record(structs.replace(live, timestamp=world.now() + 1))  # another store's daemon
    assert pool.store.records(0, math.inf, 2) == [live, record]
    assert pool.store.records(0, math.inf, 1) == [record]
    assert [json.loads(line)["dry_run"] for line in clusterman("history", "--json").stdout.splitlines()] == [
        False,
        True,
    ]
    pool.history.add_samples([Sample(MetricType.APP, "default,jobs", int(world.now()) // 60 * 60, 2)])
    found = required_series(dry_store, POOL, "default", RequiredMetric("jo", MetricType.APP, 5, True), world.now())
    assert [value for _, value in found["jobs"]] == [1, 2]


def test_the_wrong_account_changes_nothing(installation, tables, moto, table):
    installation().store_in("sqlite").set_pause(Pause(0))
    assert "is paused until" in clusterman("disable", "--reason", "failover").stdout
    before = items(table(STATE))
    assert [item["reason"] for item in before] == ["failover"]
    installation(account=42)
    moto.door.calls.clear()
    commands = ["enable", "disable", "offset 1", "metrics put a 1", "storage create-tables"]
    for command in [*commands, "storage copy --from sqlite --to dynamodb"]:
        with pytest.raises(ConfigError, match=r"account 123456789012 and .* is 000000000042"):
            clusterman(*command.split())
    assert (set(moto.door.actions()), items(table(STATE))) == ({"GetCallerIdentity"}, before)


def test_the_metrics_modules_keys_are_for_its_tables_alone(installation, tables, tmp_path, table):
    installation(access_key_file="metrics.json")
    assert "metrics.json cannot be read" in clusterman("disable").stderr
    assert len(items(table(STATE))) == 1
    (tmp_path / "metrics.json").write_text('{"accessKeyId": "testing", "secretAccessKey": "testing"}')
    assert "no daemon has used DynamoDB in us-west-2" in clusterman("enable").stderr
    assert items(table(STATE)) == []


def test_creating_the_tables_twice_and_when_other_tables_have_their_names(installation, table):
    installation()
    client = table(STATE).meta.client

    def results():
        return [line.split(maxsplit=1)[1] for line in clusterman("storage", "create-tables").stdout.splitlines()]

    def expiry(name):
        return client.describe_time_to_live(TableName=name)["TimeToLiveDescription"]["TimeToLiveStatus"]

    assert (results(), results()) == (["created"] * 4, ["already there"] * 4)
    for name in (SYSTEM, METADATA):
        off = {"Enabled": False, "AttributeName": "expiration_timestamp"}
        client.update_time_to_live(TableName=name, TimeToLiveSpecification=off)
    table(SYSTEM).put_item(Item={"key": "a", "timestamp": 1})
    assert "turning it on deletes old items" in results()[1]
    assert [expiry(name) for name in (STATE, SYSTEM, METADATA, APP)] == ["ENABLED", "DISABLED", "ENABLED", "ENABLED"]

    table(APP).update(GlobalSecondaryIndexUpdates=[{"Delete": {"IndexName": "metrics_key_lookup"}}])
    with pytest.raises(StorageError, match="global index metrics_key_lookup"):
        results()
    table(STATE).delete()
    client.create_table(
        TableName=STATE,
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    with pytest.raises(StorageError, match=r"keys are not state \(S\) and entity \(S\)"):
        results()


def test_copying_to_dynamodb_and_back(installation, tables, moto):
    pool, world = installation(), present_day(2)
    local, shared = pool.store_in("sqlite"), pool.store_in("dynamodb")

    def copy(source, target):
        return clusterman("storage", "copy", "--from", source, "--to", target).stdout

    def contents(store):
        series = {key: store.series(*key, 1e9, math.inf) for key in pool.metrics_in(store, 1e9, math.inf, search=True)}
        return store.pause(0), store.offset(0), store.memory(), store.records(0, math.inf, 9), series

    with pytest.raises(ConfigError, match="there is no store"):
        copy("sqlite", "dynamodb")
    for _ in range(2):
        on(world, local, Asks(cpus=5.6)).run()
        world.sleep(1)
    local.set_pause(Pause(world.now(), None, "ops"))
    local.set_offset(Offset(2, world.now()))
    keys = {"default,jobs": int(world.now()), "default,old": 1, "other,jobs": int(world.now())}
    local.add_samples(Sample(MetricType.APP, key, at, 1) for key, at in keys.items())
    local.add_samples([Sample(MetricType.METADATA, spot_price_key("m5.large", "us-west-2a"), int(world.now()), 0.03)])
    printed = copy("sqlite", "dynamodb")
    for words in ("copied: paused by ops", "copied: +2", "copied 2 records", "38 points of 20 metrics; 1 older than"):
        assert words in printed
    assert contents(shared) == (expected := contents(local))
    assert shared.metric_keys(MetricType.APP, "") == ["default,jobs"]

    shared.set_pause(later := Pause(world.now() + 1))
    shared.save_memory(newer := Memory(observed_at=world.now() + 1))
    moto.door.calls.clear()
    printed = copy("sqlite", "dynamodb")
    assert (printed.count("newer, and stays"), printed.count("already there")) == (2, 3)
    assert set(moto.door.actions()) == {"GetCallerIdentity", "GetItem", "Query"}

    local.close()
    pool.settings.storage.path.unlink()
    assert "set `storage: {backend: sqlite}`" in copy("dynamodb", "sqlite")
    assert contents(local) == (later, expected[1], newer, *expected[3:])


def test_the_metrics_commands_skip_records_and_scan_only_if_asked(installation, tables, moto, tmp_path):
    pool = installation(dynamodb={"ttl_days": 2})
    world = present_day(2)
    run_on(world, nodes(world), 2)
    for _ in range(2):
        on(world, pool.store).run()
        world.sleep(20)
    assert clusterman("simulate", "--start-time", "-5m").exit_code == 0  # its demand and node size are in the tables
    now, file = int(time.time()), tmp_path / "metrics.json.gz"
    others = [(MetricType.SYSTEM, f"custom{DIMENSIONS}", now), (MetricType.APP, "other,a", now)]
    write_metrics(file, [Sample(*which, 1) for which in (*others, (MetricType.APP, "default,old", now - 3 * DAY))])
    assert "1 point from over 2 days ago will not be kept" in clusterman("metrics", "import", file).stderr
    clusterman("metrics", "put", "jobs", 4)
    listed = {json.loads(line)["key"] for line in clusterman("metrics", "list", "--json").stdout.splitlines()}
    assert {"default,jobs", f"cpus_total{DIMENSIONS}"} < listed
    assert "Scan" not in moto.door.actions()
    clusterman("metrics", "export", "--scan", "-o", file)
    assert {sample.key for sample in read_metrics(file)} == listed | {key for _, key, _ in others}
