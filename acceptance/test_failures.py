"""Each failure gives a clear message and the right exit status, and an idle pool that would be emptied stays whole."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.lab import kube
from tests.support.lab.aws import ec2_error_reply, error_reply
from tests.support.lab.processes import free_port
from tests.support.signal_server import SignalServer


@pytest.fixture
def idle(lab):
    lab.add_group(3)
    yield lab
    assert (lab.aws.desired(), len(lab.aws.instances()), lab.tainted()) == (3, 3, [])


def fails(lab, *words, status=1):
    result = lab.run("--once")
    assert (result.returncode, "Traceback" in result.stderr) == (status, False), result.stderr
    for word in words:
        assert word in result.stderr
    return result


def test_an_unreachable_api_server(idle):
    idle.configure(idle.kubeconfig("clusterman", server=f"https://127.0.0.1:{free_port()}"))
    fails(idle, "cannot be reached", "kubeconfig")


def test_a_bad_token(idle):
    idle.configure(idle.kubeconfig("wrong", {"token": "hunter2"}))
    assert "hunter2" not in fails(idle, "401", "renew the credentials").stderr


def test_no_rights(idle):
    idle.configure(idle.kubeconfig("nobody"))
    fails(idle, "403", "RBAC")


def test_a_missing_kubeconfig(idle):
    idle.configure("/no/such/kubeconfig")
    fails(idle, "no such file", "kubeconfig_path", status=2)


def test_unreachable_aws(idle):
    idle.configure(service={"aws": {"endpoint_url": f"http://127.0.0.1:{free_port()}"}})
    fails(idle, "Could not connect", "aws.endpoint_url")


@pytest.mark.parametrize("action", ["DescribeAutoScalingGroups", "TerminateInstanceInAutoScalingGroup"])
def test_aws_refuses(idle, action):
    idle.configure()
    idle.aws.door.spoil[action] = lambda parameters: error_reply("AccessDenied", 403)
    fails(idle, action, "IAM policy")


def test_instances_that_cannot_be_described_are_a_doubt(idle):
    idle.configure()
    idle.aws.door.spoil["DescribeInstances"] = lambda parameters: ec2_error_reply("UnauthorizedOperation", 403)
    result = idle.run("--once")
    assert "DescribeInstances with UnauthorizedOperation" in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("reply", "word"), [(None, "within 1 s"), (b'{"Resources": {"cpus": NaN}}', "cpus is nan")], ids=["hung", "NaN"]
)
def test_a_bad_signal(idle, tmp_path, reply, word):
    address = str(tmp_path / "s")
    idle.configure(autoscale_signal={"name": "Mine", "socket": address, "timeout_seconds": 1})
    with SignalServer(address, reply):
        fails(idle, "signal Mine failed", word)


def test_an_unreadable_store(idle):
    idle.configure()
    store = Path(idle.env["XDG_STATE_HOME"], "clusterman", "clusterman.db")
    store.parent.mkdir(parents=True)
    store.write_text("This is not a database. " * 100)
    fails(idle, str(store), "storage.path")


def test_a_lost_reply_decrements_once(lab):
    lab.add_group(3)
    lab.configure(scaling_limits={"min_capacity": 2})
    lab.aws.door.spoil["TerminateInstanceInAutoScalingGroup"] = lambda parameters: "lose the reply"
    lab.once()
    assert (lab.aws.door.writes(), lab.aws.desired()) == (["TerminateInstanceInAutoScalingGroup"], 2)


def test_an_exec_plugin_gives_the_token(lab):
    lab.add_group(1)
    lab.add_pods(kube.pod("p", "2"))
    version = "client.authentication.k8s.io/v1"
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": lab.tokens["clusterman"]}}
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print({json.dumps(answer)!r})"]}
    lab.configure(lab.kubeconfig("plugin", {"exec": plugin}))
    assert lab.once()["request"]["cpus"] == 2
