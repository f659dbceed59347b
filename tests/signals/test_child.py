"""Signals in child processes: the whole interface, the memory limit, and ending with the parent."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from clusterman.bounded import on_thread
from clusterman.core.metrics import MetricType, Sample
from clusterman.core.policy import ConsolidationPolicy
from clusterman.signals import SignalSource
from clusterman.signals.isolated import IsolatedSignal
from clusterman.signals.outside import CommandSignal
from clusterman.signals.serving import SignalServer
from tests.support.builders import *
from tests.support.lab.processes import wait_for

LINUX = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
HEAD = """
import os, pathlib, subprocess, time
from clusterman.signals import *
HERE = pathlib.Path({here!r})
class Mine(Signal):
    def evaluate(self, context):
        return Request(cpus=0)
"""
HANGS = """
def evaluate(self, context):
    helper = subprocess.Popen(["sleep", "600"])
    (HERE / "pids").write_text(f"{os.getpid()} {helper.pid}\\n")
    time.sleep(600)
"""
HUNG_COMMAND = ["sh", "-c", "sleep 600 & echo $$ $! > pids; wait"]


def source_of(directory, body):
    source = HEAD.format(here=str(directory)) + textwrap.indent(textwrap.dedent(body), "    ")
    (directory / "mine.py").write_text(source)
    return source


@pytest.fixture(params=["library", "child process"])
def scaler(request, tmp_path):
    """The same class must behave the same in both places."""
    made = []

    def scaler(world, body, **policy):
        names = {}
        exec(source_of(tmp_path, body), names)
        signal = names["Mine"]() if request.param == "library" else IsolatedSignal("mine:Mine", str(tmp_path), 20)
        made.append(world.autoscaler(generous(**policy), SignalSource("mine", signal)))
        return made[-1]

    yield scaler
    for autoscaler in made:
        autoscaler.close()


def test_limits_and_their_failures(scaler):
    body = """
    answers = iter([
        "Limits(why='a release', forbid_removals=True)", "1 / 0", "'none'", "Limits(why='', min_capacity='many')",
        "Limits(why='', min_capacity=7)", "None",
    ])
    def limits(self, now):
        return eval(next(self.answers))
    """
    world = pool(5)
    autoscaler = scaler(world, body)
    assert message(autoscaler.run(), "removals_forbidden") == "a release"
    for words in ("ZeroDivisionError", "str, not Limits", "must be finite numbers"):
        assert words in message(autoscaler.run(), "signal_failed")
    assert desired(world) == [5]
    assert autoscaler.run().applied_target == 7
    assert removed(autoscaler.run())


def test_limits_apply_when_the_evaluation_fails(scaler):
    body = """
    evaluate = lambda self, context: 1 / 0
    limits = lambda self, now: Limits(why='', max_capacity=2)
    """
    world = pool(0)
    add_pending(world, 3, 5)
    assert scaler(world, body).run().applied_target == 2


def test_spare_pods_apply_from_the_first_cycle(scaler):
    assert scaler(pool(0), "spare_pods = ((2, Resources(cpus=3)),)").run().applied_target == 2


def test_own_metrics_the_flags_and_close(scaler, tmp_path):
    body = """
    follows_pending_pods = asks_outside = True
    own_metrics = lambda self: (RequiredMetric('depth', MetricType.APP, 5),)
    evaluate = lambda self, context: Request(cpus=context.metrics['depth'][-1][1] + context.pool.pending.cpus)
    close = lambda self: (HERE / 'closed').touch()
    """
    world = pool(1)
    world.store.add_samples([Sample(MetricType.APP, "default,depth", int(world.now()), 2)])
    autoscaler = scaler(world, body)
    assert autoscaler.run().request.cpus == 2
    assert world.store.series(MetricType.APP, "default,signal.mine", 0, world.now())[0][1] == {"cpus": 2}
    add_pending(world, 3)
    assert autoscaler.run(growth_only=True).request.cpus == 5
    autoscaler.close()
    assert (tmp_path / "closed").exists()


def test_the_socket_server_warns_of_what_it_cannot_carry(tmp_path, caplog):
    names = {}
    exec(source_of(tmp_path, "limits = lambda self, now: None"), names)
    SignalServer(str(tmp_path / "s"), names["Mine"]()).server_close()
    assert caplog.messages == ["the socket protocol cannot carry the signal's limits"]


@LINUX
@pytest.mark.parametrize("kind", ["class", "command"])
def test_a_process_over_its_memory_limit_is_killed(tmp_path, kind):
    source_of(tmp_path, "def evaluate(self, context): self.leak = b'x' * 120_000_000; time.sleep(600)")
    leak = f"{sys.executable} -c \"import time; leak = b'x' * 120_000_000; time.sleep(600)\"; true"
    if kind == "class":
        signal = IsolatedSignal("mine:Mine", str(tmp_path), 20, 100)
    else:
        signal = CommandSignal(["sh", "-c", leak], str(tmp_path), 20, 100)
    assert "used more than 100 MB" in message(plan(pool(1), signal), "signal_failed")


def started_pids(directory):
    file = directory / "pids"
    wait_for(lambda: file.exists() and file.read_text().endswith("\n"), "the signal's processes")
    return file.read_text().split()


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def hung(kind, directory):
    source_of(directory, HANGS)
    if kind == "class":
        return IsolatedSignal("mine:Mine", str(directory), 600)
    return CommandSignal(HUNG_COMMAND, str(directory), 600)


@LINUX
@pytest.mark.parametrize("kind", ["class", "command"])
def test_a_hung_signal_ends_when_its_parent_is_killed(tmp_path, kind):
    code = f"from tests.signals.test_child import *; plan(pool(1), hung({kind!r}, Path({str(tmp_path)!r})))"
    with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[2]) as parent:
        try:
            pids = started_pids(tmp_path)
        finally:
            parent.kill()
    wait_for(lambda: all(map(is_gone, pids)), "their end", 10)


@LINUX
@pytest.mark.parametrize("kind", ["class", "command"])
def test_closing_the_autoscaler_ends_a_hung_signal(tmp_path, kind):
    autoscaler = pool(1).autoscaler(generous(), hung(kind, tmp_path))
    cycle = on_thread(autoscaler.dry_run)
    pids = started_pids(tmp_path)
    autoscaler.close()
    assert not cycle.result(10).ok
    wait_for(lambda: all(map(is_gone, pids)), "their end", 10)


def test_the_outlook_and_its_failures(scaler):
    body = """
    answers = iter(["Outlook(Request(cpus=context.horizon_seconds))", "1 / 0", "Request()", "None"])
    def outlook(self, context):
        return eval(next(self.answers))
    """
    autoscaler = scaler(pool(1), body, consolidation=ConsolidationPolicy(enabled=True, payback_seconds=900))
    assert message(autoscaler.run(), "peak_expected").endswith("within 15 min: 900 cpus")
    for words in ("ZeroDivisionError", "must return None, or an Outlook"):
        assert words in message(autoscaler.run(), "signal_failed")
    assert not codes(autoscaler.run()) & {"peak_expected", "signal_failed"}


def test_the_outlook_is_not_asked_for_while_consolidation_is_off(scaler):
    assert scaler(pool(1), "outlook = lambda self, context: 1 / 0").run().ok
