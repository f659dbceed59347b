import json
import os

import pytest

from clusterman.core.metrics import MetricType, Sample
from clusterman.signals import ExternalSignal, RequiredMetric, SignalSource
from tests.support.builders import *
from tests.support.signal_server import SignalServer


@pytest.fixture
def address(request):
    return f"@test-{os.getpid()}-{abs(hash(request.node.name))}"


def autoscaler(world, address, *metrics, default=None, **parameters):
    return world.autoscaler(
        generous(), SignalSource("Mine", ExternalSignal(address, 0.5), parameters, metrics), default
    )


def test_the_address():
    assert ExternalSignal.address_of("ns", "Name", "app") == "@ns-Name-app-socket"


def test_the_bytes_and_one_greeting_for_many_cycles(address):
    world = pool(2)
    run_on(world, nodes(world), 1.5)
    scaler = autoscaler(world, address, RequiredMetric("cpus_allocated", MetricType.SYSTEM, 10), factor=2)
    with SignalServer(address, b'{"Resources": {"cpus": 5.6, "mem": null}}') as server:
        records = [world.cycle(scaler) for _ in range(2)]
    assert server.greetings == [b'{"parameters": {"cluster": "simulated", "pool": "default", "factor": 2}}']
    assert server.payloads[1] == (
        b'{"metrics": {"cpus_allocated": [[1767225600, 3.0], [1767225660, 3.0]]}, "timestamp": 1767225660}'
    )
    assert [(record.ok, record.request) for record in records] == [(True, Request(cpus=5.6))] * 2


def test_application_metrics_by_regex_and_a_long_payload(address):
    world = pool(1)
    keys = ("default,queue.a", "default,queue.b", "default,other", "rival,queue.c")
    world.store.add_samples(Sample(MetricType.APP, key, int(world.now()) - n, n) for key in keys for n in range(600))
    with SignalServer(address) as server:
        autoscaler(world, address, RequiredMetric(r"ueue\.", MetricType.APP, 5, regex=True)).run()
    metrics = json.loads(server.payloads[0])["metrics"]
    assert {name: len(points) for name, points in metrics.items()} == {"queue.a": 301, "queue.b": 301}


@pytest.mark.parametrize(
    "reply",
    [
        [b'{"Resources": {"cpus": 28}', b"}"],
        [b" ", b'{"Resources"', b': {"cpus": 28}}\n'],
        [b'{"note": "' + b"x" * 9000 + b"}", b'", "Resources": {"cpus": 28}}'],
    ],
    ids=["split at a brace", "padded", "long"],
)
def test_a_reply_in_pieces(address, reply):
    with SignalServer(address, reply):
        assert autoscaler(pool(1), address).run().applied_target == 10


def test_it_reconnects_when_the_signal_has_closed(address):
    scaler = autoscaler(pool(1), address)
    with SignalServer(address, close_after_reply=True) as server:
        assert [scaler.run().ok for _ in range(3)] == [True] * 3
    assert len(server.greetings) == 3


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"reply": None}, "within 0.5 s"),
        ({"reply": b'{"Resources": {"cpus": NaN}}'}, "cpus is nan"),
        ({"reply": b'{"Resources": {"mem": Infinity}}'}, "mem is inf"),
        ({"reply": b'{"Resources": {"cpus": -5}}'}, "cpus is -5"),
        ({"reply": b'{"Resources": {"cpus": "5"}}'}, "cpus is '5'"),
        ({"reply": b'{"Resources": {"cpu": 1}}'}, "names 'cpu'"),
        ({"reply": b'{"cpus": 1}'}, 'no "Resources"'),
        ({"reply": b"Traceback"}, "not a JSON object"),
        ({"reply": b"{'Resources': {}}"}, "not valid JSON"),
        ({"reply": b'{"a": "' + b"x" * 2_000_000}, "longer than"),
        ({"ack": b"\x02"}, "byte 02"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_falls_back_and_removes_nothing(address, server, words):
    world = pool(3)
    with SignalServer(address, **server):
        record = autoscaler(world, address).run(finish_removals=True)
    assert words in message(record, "signal_failed")
    assert (record.ok, record.signal, desired(world)) == (False, "PendingPodsSignal", [3])


def test_a_signal_that_is_down_at_the_start_is_tried_again(address):
    scaler = autoscaler(pool(1), address)
    assert "nothing listens" in message(scaler.run(), "signal_failed")
    with SignalServer(address):
        assert scaler.run().signal == "Mine"


def test_a_fallback_may_grow():
    world = pool(1)
    record = world.autoscaler(generous(), Broken(), Asks(cpus=28)).run()
    assert (record.ok, desired(world)) == (False, [10])


def test_with_no_working_signal_pending_pods_still_get_nodes():
    world = pool(0)
    add_pending(world, 3, 2)
    record = world.autoscaler(generous(), None, Broken()).run()
    assert ([reason.code for reason in record.reasons].count("signal_failed"), desired(world)) == (1, [2])


def test_an_empty_required_metric_blocks_shrinking():
    source = SignalSource("Mine", Asks(cpus=0), required_metrics=(RequiredMetric("depth", MetricType.APP, 5),))
    record = once(pool(3), source)
    assert (record.removals, "depth" in message(record, "missing_metrics")) == ((), True)
