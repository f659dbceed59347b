"""The running daemon: growth cycles, reloading, alerts, Events, shared state and systemd."""

import json
import signal
import socket

from tests.support import receivers
from tests.support.lab import kube
from tests.support.lab.kube import pod
from tests.support.signal_server import SignalServer

HOURLY = {"period_minutes": 60}
FAST = {"period_minutes": 1 / 60}


def started(lab, *arguments, **keywords):
    daemon = lab.daemon(*arguments, **keywords)
    daemon.wait_for(daemon.records, "the first cycle")
    return daemon


def test_a_pod_triggers_growth_within_one_step_limit_and_shrinking_waits_for_the_period(lab):
    (node,) = lab.add_group(1)
    lab.add_pods(pod("resident", "2800m", node=node))
    lab.configure(autoscale_signal=HOURLY, scaling_limits={"max_weight_to_add": 5})
    daemon = started(lab)
    lab.kube.create(kube.PODS, pod("first", "3"))
    daemon.wait_for(lambda: len(lab.running()) == 2, "a node for the pod")
    for n in range(6):
        cycles = len(daemon.records())
        lab.kube.create(kube.PODS, pod(f"burst-{n}", "3"))
        daemon.wait_for(
            lambda n=n, cycles=cycles: len(lab.running()) == 3 + n or len(daemon.records()) > cycles, "a cycle"
        )
    assert lab.aws.desired() == 6

    lab.kube.delete(kube.PODS)
    cycles = len(daemon.records())
    lab.kube.create(kube.PODS, pod("huge", "99"))
    daemon.wait_for(lambda: "pod_unfit" in json.dumps(daemon.records()[cycles:]), "a cycle on the idle pool")
    assert [record["growth_only"] for record in daemon.records()].count(False) == 1
    assert not any(record["removals"] for record in daemon.records())


def test_a_steady_cycle_lists_nothing_and_asks_aws_twice(lab):
    nodes = lab.add_group(20)
    lab.add_pods(*(pod(f"on-{node}", "2800m", node=node) for node in nodes))
    lab.configure(autoscale_signal=FAST)
    daemon = started(lab)
    earlier, cycles = len(lab.audited()), len(daemon.records())
    lab.aws.door.calls.clear()
    lab.kube.delete(f"{kube.PODS}/on-{nodes[0]}")
    daemon.wait_for(lambda: len(daemon.records()) >= cycles + 3, "three cycles")
    assert daemon.records()[-1]["request"]["cpus"] == 53.2
    assert {verb for verb, _ in lab.audited()[earlier:]} <= {"watch"}
    assert set(lab.aws.door.actions()) == {"DescribeAutoScalingGroups", "DescribeTags"}


def test_events_are_posted_once(lab):
    busy, idle = lab.add_group(2)
    lab.add_pods(pod("resident", "2", node=busy), pod("huge", "99"))
    lab.configure(autoscale_signal=FAST)
    daemon = started(lab)
    daemon.wait_for(lambda: lab.aws.desired() == 1, "the removal")
    lab.kube.create(kube.PODS, pod("wanted", "3"))
    daemon.wait_for(lambda: len(lab.running()) == 2, "growth")

    def event_reasons(name):
        events = lab.kube.list(f"{kube.EVENTS}?fieldSelector=involvedObject.name={name},source=clusterman")
        return [event["reason"] for event in events]

    daemon.wait_for(lambda: event_reasons("wanted"), "the event")
    assert [event_reasons(name) for name in (idle, "huge", "wanted")] == [
        ["ScaleDown"],
        ["NotTriggerScaleUp"],
        ["TriggeredScaleUp"],
    ]


def test_a_reload_and_a_bad_file(lab):
    lab.add_group(0)
    with receivers.webhook() as hook:
        settings = {"autoscale_signal": HOURLY, "alerts": {"webhook_url": hook.url}}
        lab.configure(**settings)
        daemon = started(lab, "--log-format", "json")
        lab.configure(**settings, scaling_limits={"min_capacity": 2})
        daemon.wait_for(lambda: lab.aws.desired() == 2, "the new minimum")

        good = lab.pool_file.read_text()
        lab.pool_file.write_text(good + "autoscaling: {setpoint: 70}\n")
        daemon.wait_for(lambda: hook.received, "the alert")
        assert (daemon.gauge("clusterman_alert", alert="bad_config"), daemon.get("/readyz")[0]) == (1, 200)
        lab.add_pods(*(pod(f"p{n}", "3") for n in range(3)))
        daemon.wait_for(lambda: len(lab.running()) == 3, "growth on the last good config")

        service = lab.service_file.read_text()
        lab.service_file.write_text(service.replace("aws:", "aws:\n  access_key_file: /missing"))
        lab.pool_file.write_text(good)
        daemon.wait_for(lambda: "access_key_file" in daemon.log(), "the refusal of unusable AWS settings")
        lab.service_file.write_text(service)
        daemon.wait_for(lambda: len(hook.received) == 2, "the resolved alert")
        reloads = daemon.log().count("reloaded the")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for(lambda: daemon.log().count("reloaded the") > reloads, "SIGHUP")
    assert [(alert["alert"], alert["status"]) for alert in hook.received] == [
        ("bad_config", "firing"),
        ("bad_config", "resolved"),
    ]
    assert {json.loads(line)["level"] for line in daemon.log().splitlines()} == {"info", "error"}
    assert "secret-path" not in daemon.log()


def test_alerts_from_cron_are_not_repeated_and_a_dry_run_sends_none(lab):
    lab.add_group(0)
    lab.add_pods(pod("a", "3"), pod("b", "3"))
    with receivers.webhook() as hook, receivers.sensu() as sensu:
        lab.configure(
            service={
                "sensu_config": [{"team": "ops", "runbook": "r", "sensu_host": "127.0.0.1", "sensu_port": sensu.port}]
            },
            sensu_config=[{"team": "web"}],
            alerts={"webhook_url": hook.url},
            scaling_limits={"max_capacity": 1},
        )
        lab.once("--dry-run")
        assert hook.received == sensu.received == []
        lab.once()
        lab.once()
    assert [(alert["alert"], alert["status"]) for alert in hook.received] == [("max_capacity", "firing")]
    assert {(c["name"], c["team"], c["runbook"]) for c in sensu.received if c["status"]} == {
        ("clusterman_max_capacity", "web", "r")
    }


def test_a_laptop_pauses_the_pool_through_the_config_map(lab, tmp_path):
    lab.add_group(0)
    lab.configure(autoscale_signal=FAST, storage={"backend": "kubernetes"})
    laptop = {"XDG_STATE_HOME": str(tmp_path)}
    assert "no daemon has used" in lab.command("enable", *lab.pool_arguments, env=laptop).stderr
    daemon = started(lab)
    result = lab.command("disable", *lab.pool_arguments, "--until", "2h", "--reason", "failover", env=laptop)
    assert (result.returncode, result.stderr) == (0, "")
    lab.add_pods(pod("p", "3"))
    daemon.wait_for(lambda: daemon.records()[-1]["pending"], "a cycle that sees the pod")
    assert (lab.aws.desired(), daemon.gauge("clusterman_autoscaler_paused")) == (0, 1)
    assert daemon.records()[-1]["reasons"][0]["message"].endswith(": failover")
    lab.command("enable", *lab.pool_arguments, env=laptop)
    daemon.wait_for(lab.running, "growth")


def test_probes_and_systemd_follow_the_loop(lab, tmp_path):
    lab.configure(autoscale_signal=FAST)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "n"))
        systemd.settimeout(30)
        daemon = started(lab, env={"NOTIFY_SOCKET": str(tmp_path / "n"), "WATCHDOG_USEC": "3000000"})
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
    assert [daemon.get(path)[0] for path in ("/healthz", "/readyz", "/other")] == [200, 503, 404]
    lab.add_group(0)
    daemon.wait_for(lambda: daemon.get("/readyz")[0] == 200, "readiness, once there is a group")
    assert daemon.gauge("clusterman_errors_total", kind="observation_failed") >= 1


GATED = """
import pathlib, time
from clusterman.signals import Request

class Gated:
    def evaluate(self, context):
        here = pathlib.Path(__file__).parent
        while not (here / "open").exists():
            (here / "waiting").touch()
            time.sleep(0.02)
        return Request(cpus=context.pool.allocated.cpus)
"""


def with_gated_signal(lab, period):
    """The signal answers only while the first file exists. It creates the second when it has to wait."""
    (node,) = lab.add_group(1)
    lab.add_pods(pod("resident", "2800m", node=node))
    lab.configure(autoscale_signal={"type": "gated:Gated", "timeout_seconds": 600, **period})
    (lab.pool_file.parent / "gated.py").write_text(GATED)
    return lab.pool_file.parent / "open", lab.pool_file.parent / "waiting"


def test_a_pod_that_arrives_during_the_first_cycle_gets_one_node(lab):
    gate, waiting = with_gated_signal(lab, HOURLY)
    daemon = lab.daemon()
    daemon.wait_for(waiting.exists, "the first cycle to reach its signal")
    lab.kube.create(kube.PODS, pod("early", "2"))
    daemon.wait_for(lambda: lab.aws.desired() == 2, "a node for the pod")
    gate.touch()
    daemon.wait_for(lambda: not all(record["growth_only"] for record in daemon.records()), "the first cycle's end")
    assert daemon.records()[0]["growth_only"]
    assert lab.aws.desired() == 2


def test_a_pod_gets_a_node_while_the_signal_hangs(lab):
    gate, waiting = with_gated_signal(lab, FAST)
    gate.touch()
    daemon = started(lab)
    gate.unlink()
    daemon.wait_for(waiting.exists, "the signal to hang")
    lab.kube.create(kube.PODS, pod("waiting", "2"))
    daemon.wait_for(lambda: lab.aws.desired() == 2, "a node for the pod")
    assert daemon.get("/readyz")[0] == 200
    assert daemon.terminate() == 0


def test_sigterm_does_not_wait_for_a_hung_signal(lab, tmp_path):
    lab.add_group(0)
    lab.configure(autoscale_signal={"name": "Hung", "socket": f"{tmp_path}/s", "timeout_seconds": 600})
    with SignalServer(f"{tmp_path}/s", None) as server:
        daemon = lab.daemon()
        daemon.wait_for(lambda: server.payloads, "the evaluation")
        assert daemon.terminate() == 0
