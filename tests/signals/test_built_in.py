"""Signals as a pool file sets them up."""

import functools
import os
import subprocess
import sys
import threading
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from clusterman import ConfigError
from clusterman.config.loading import load_simulation
from clusterman.core.metrics import MetricType, Sample
from clusterman.signals import ExternalSignal, RequiredMetric, SignalSet, SignalSource
from clusterman.wiring.signals import build_signals, live_signal
from tests.support.api_server import StandIn
from tests.support.builders import *

EXAMPLES = Path(__file__).parents[2] / "examples/clusters/prod"


@pytest.fixture
def configured(tmp_path):
    made = []

    def configured(world, kind, timeout=20, policy=None, **parameters):
        section = {"type": kind, "timeout_seconds": timeout, "parameters": parameters}
        (tmp_path / "pool.yaml").write_text(yaml.safe_dump({"autoscale_signal": section}))
        settings = load_simulation(world.pool, tmp_path / "pool.yaml", None)
        made.append(
            world.autoscaler(policy or generous(), build_signals(settings.signal, functools.partial(live_signal, None)))
        )
        return made[-1]

    yield configured
    for autoscaler in made:
        autoscaler.close()


def several(*signals, combine):
    return SignalSet(tuple(SignalSource(f"s{n}", signal) for n, signal in enumerate(signals)), combine)


@pytest.mark.parametrize(("combine", "expected"), [("sum", Request(10.2, 5100)), ("max", Request(10, 5000))])
def test_several_signals_combine_resource_by_resource(combine, expected):
    record = plan(pool(1), several(Asks(cpus=10, mem=100), Asks(cpus=0.2, mem=5000), Asks(), combine=combine))
    assert record.request == expected
    assert [share.request.cpus for share in record.shares] == [10, 0.2, None]


@pytest.mark.parametrize(("cpus", "expected"), [(28, 10), (1, 5)])
def test_one_failing_signal_does_not_affect_the_others_and_blocks_shrinking(cpus, expected):
    record = plan(pool(5), several(Broken(), Asks(cpus=cpus), combine="sum"))
    assert record.applied_target == expected
    assert record.shares[0].request is None
    assert not record.ok


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("__import__('time').sleep(600)", "within 3 s"),
        ("__import__('os')._exit(3)", "process died"),
        ("1 / 0", "ZeroDivisionError: division by zero (mine.py, line 5)"),
        ("return {'cpus': 1}", "dict, not a Request"),
        ("return Request(cpus=float('nan'))", "cpus is nan"),
    ],
)
def test_a_class_that_misbehaves_falls_back_to_the_default_signal(configured, tmp_path, body, words):
    lines = ["from clusterman.signals import Request", "class Mine:", "  def evaluate(self, context):"]
    lines += [
        "    if context.pool.target == 2:",
        f"      {body}",
        "    print('chatter')",
        "    return Request(cpus=28)",
    ]
    (tmp_path / "mine.py").write_text("\n".join(lines))
    world = pool(2)
    autoscaler = configured(world, "mine:Mine", timeout=3)
    assert words in message(autoscaler.run(), "signal_failed")
    world.cloud.set_desired("a", 3)
    assert autoscaler.run().applied_target == 10


def test_a_class_found_by_its_entry_point(configured, tmp_path, monkeypatch):
    (tmp_path / "p-1.dist-info").mkdir()
    (tmp_path / "p-1.dist-info/METADATA").write_text("Name: p\nVersion: 1\n")
    (tmp_path / "p-1.dist-info/entry_points.txt").write_text(
        "[clusterman.signals]\nnothing = tests.support.builders:Asks\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    assert configured(pool(1), "nothing").run().ok


def test_the_example_class_served_on_a_socket(tmp_path):
    world, address = pool(1), str(tmp_path / "s")
    world.store.add_samples([Sample(MetricType.APP, "default,jobs_waiting", int(world.now()), 14)])
    metrics = RequiredMetric("jobs_waiting", MetricType.APP, 5), RequiredMetric("cpus_allocated", MetricType.SYSTEM, 5)
    command = [sys.executable, "-B", "-m", "clusterman", "signal", "serve", "backlog:Backlog", "--socket", address]
    with subprocess.Popen(command, cwd=EXAMPLES, stderr=subprocess.PIPE) as server:
        try:
            assert b"serving" in server.stderr.readline()
            good, bad = (
                SignalSource("b", ExternalSignal(address), p, metrics) for p in ({"cpus_per_job": 2, "x": "}"}, {})
            )
            assert plan(world, good).applied_target == 10
            assert "byte 02" in message(plan(world, bad), "signal_failed")
        finally:
            server.terminate()
    assert server.returncode == 0
    assert not os.path.exists(address)


@pytest.mark.parametrize(("statistic", "cpus"), [("latest", 2), ("mean", 11), ("max", 20), ("p80", 16)])
def test_a_statistic_of_a_metric(configured, statistic, cpus):
    world = pool(1)
    world.store.add_samples(Sample(MetricType.APP, "default,load", int(world.now()) - 60 * n, n + 1) for n in range(30))
    spec = {"metric": "load", "type": "app_metrics", "minute_range": 9, "statistic": statistic, "factor": 2}
    assert configured(world, "metric", cpus=spec).run().request == Request(cpus=cpus)
    world.sleep(3600)
    assert "no value in the last 9 min" in message(configured(world, "metric", cpus=spec).run(), "signal_failed")


def test_the_metric_signal_by_default_asks_for_the_most_recent_resources(configured):
    world = pool(2)
    run_on(world, nodes(world), 1.5, mem=100)
    assert configured(world, "metric").run().request == Request(3, 200, 0, 0)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((200, {"cpus": 28}), None),
        ((200, {"cpu": 1}), "names 'cpu'"),
        ((200, {"cpus": None}), "no amount"),
        ((503, {}), "503"),
        (None, "0.5 s"),
    ],
)
def test_http(configured, tmp_path, answer, words):
    with StandIn(tmp_path) as server:
        server.routes["need"] = lambda request: answer or (200, iter(lambda: threading.Event().wait(0.1), True))
        url = f"http://127.0.0.1:{server.server_port}/need?token=hunter2"
        record = configured(pool(1), "http", 20 if answer else 0.5, url=url).run()
    assert words in message(record, "signal_failed") if words else record.applied_target == 10
    assert "hunter2" not in str(record)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("assert sys.argv[1] == '$(id); x'; print('{\"cpus\": 28}')", None),
        ("exit(4)", "status 4"),
        ("print('lots')", "not JSON"),
    ],
)
def test_a_command_runs_without_a_shell_and_its_answer_is_recorded(configured, code, words):
    world = pool(1)
    record = configured(world, "command", command=[sys.executable, "-c", f"import sys; {code}", "$(id); x"]).run()
    assert words in message(record, "signal_failed") if words else record.applied_target == 10
    recorded = world.store.series(MetricType.APP, "default,signal.command", 0, world.now())
    assert [value for _, value in recorded] == ([] if words else [{"cpus": 28}])


def test_a_hung_command_is_killed(configured):
    assert "within 0.2 s" in message(
        configured(pool(1), "command", 0.2, command=["sleep", "600"]).run(), "signal_failed"
    )


def open_times(configured, day, lead=0, **window):
    """The first and last UTC minute of that day in which the window asks for something."""
    world = World(datetime.fromisoformat(f"{day}T00:00:00Z").timestamp(), tick_seconds=60)
    world.add_group("a", max_size=0)
    autoscaler = configured(
        world, "schedule", time_zone="America/New_York", lead_seconds=lead, windows=[{**window, "cpus": 1}]
    )
    times = [record.time[11:16] for record in (world.cycle(autoscaler) for _ in range(1440)) if record.request.cpus]
    return times[0], times[-1], len(times)


@pytest.mark.parametrize(
    ("day", "window", "expected"),
    [
        ("2026-03-07", {"start": "0 8 * * *", "end": "0 9 * * *"}, ("13:00", "13:59", 60)),
        ("2026-03-08", {"start": "0 8 * * *", "end": "0 9 * * *", "lead": 600}, ("11:50", "12:59", 70)),
        ("2026-03-08", {"start": "30 2 * * *", "minutes": 30}, ("07:00", "07:29", 30)),
        ("2026-03-08", {"start": "0 2 * * *", "end": "30 2 * * *"}, ("07:00", "07:59", 60)),
        ("2026-11-01", {"start": "30 1 * * *", "minutes": 10}, ("05:30", "05:39", 10)),
        ("2026-11-01", {"start": "0 0 * * *", "end": "0 3 * * *"}, ("04:00", "07:59", 240)),
    ],
    ids=["winter", "summer, with a lead", "a skipped hour", "wholly skipped", "a repeated hour", "across the change"],
)
def test_a_schedule_across_daylight_saving(configured, day, window, expected):
    assert open_times(configured, day, **window) == expected


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({"cpus": 0, "min_capacity": 8}, 8),
        ({"cpus": 0, "min_capacity": 99}, 20),
        ({"cpus": 99, "max_capacity": 7}, 7),
        ({"cpus": 0, "forbid_removals": True}, 5),
    ],
)
def test_a_window_narrows_the_pools_limits(configured, window, expected):
    windows = [{"start": "0 23 * * *", "minutes": 120, **window}]
    assert (
        configured(pool(5), "schedule", policy=generous(max_capacity=20), windows=windows).run().applied_target
        == expected
    )


def test_a_restart_in_the_repeated_hour_finds_the_window_open(configured):
    world = World(datetime.fromisoformat("2026-11-01T06:10:00Z").timestamp())
    world.add_group("a")
    windows = [{"start": "30 1 * * *", "end": "0 4 * * *", "cpus": 1}]
    assert configured(world, "schedule", time_zone="America/New_York", windows=windows).run().request.cpus == 1


def test_a_command_line_given_as_one_word_is_not_quoted(configured):
    assert "hunter2" not in message(
        configured(pool(1), "command", command=["fetch --token=hunter2"]).run(), "signal_failed"
    )


def test_headroom_is_real_room_on_fragmented_nodes(configured):
    world = pool(6)
    run_on(world, nodes(world), 2.1)
    autoscaler = configured(world, "headroom", policy=generous(setpoint=1), pods=2, cpus=3)
    assert {world.cycle(autoscaler).applied_target for _ in range(15)} == {8}
    deploy(world, "web", 3, 2)
    assert not world.cluster.pending


@pytest.mark.parametrize(
    ("kind", "parameters", "words"),
    [
        ("forcast", {}, "did you mean forecast?"),
        ("forecast", {"max_unmet": "0.1%"}, "write 0.001"),
        ("prometheus", {"url": "http://x"}, "at least one of cpus"),
        ("command", {"command": "./need --token hunter2"}, "this is not allowed; it must be a list of words"),
        ("schedule", {"time_zone": "Mars", "windows": []}, "not a time zone"),
        ("schedule", {"windows": [{"start": "0 25 * * *", "minutes": 1}]}, "windows[0].start: is not a cron time"),
        ("schedule", {"windows": [{"start": "0 8 * * *"}]}, "exactly one of end and minutes"),
    ],
)
def test_bad_parameters(configured, kind, parameters, words):
    with pytest.raises(ConfigError) as raised:
        configured(pool(1), kind, **parameters)
    assert words in str(raised.value)
