"""The installed daemon on 1,000 nodes and 30,000 pods in 20 groups: as one pool, and as 20 pools of one process.

python -m benchmarks.many_pools [PERIOD_SECONDS [PERIODS]]

The two daemons run side by side, so that a busy machine slows both alike. Each has its own API server, which is a
stand-in. So is AWS for groups and instances, and moto answers its other calls.
"""

import contextlib
import itertools
import os
import queue
import statistics
import sys
import tempfile
import time
from ipaddress import IPv4Address
from pathlib import Path
from types import SimpleNamespace

import yaml

from benchmarks import manifests
from benchmarks.measuring import row
from benchmarks.memory import generated_pod, serve
from tests.support.api_server import StandIn, listing
from tests.support.lab import aws, kube
from tests.support.lab.lab import Daemon
from tests.support.lab.processes import Processes

NODES, GROUPS, TRIALS = 1000, 20, 7
TYPE, ZONE = "m5.8xlarge", f"{aws.REGION}a"
CHURN = 30  # pods replaced in each period
AWS_SECONDS = 0.1  # for each read of a steady cycle
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


class Groups:
    """Answers the calls about instances, for which moto takes seconds. Their groups never launch."""

    def __init__(self, cloud):
        self.names, self.desired, size = [f"g{n:02}" for n in range(GROUPS)], {}, NODES // GROUPS
        self.instances = {name: [f"i-{g * size + n:017x}" for n in range(size)] for g, name in enumerate(self.names)}
        data = {"ImageId": "ami-1e749f67", "InstanceType": TYPE}
        created = cloud.ec2.create_launch_template(LaunchTemplateName="nodes", LaunchTemplateData=data)
        template = created["LaunchTemplate"]["LaunchTemplateId"]
        self._template = _xml(LaunchTemplate=_xml(LaunchTemplateId=template, LaunchTemplateName="nodes", Version=1))
        cloud.door.spoil |= {
            "DescribeAutoScalingGroups": self._describe_groups,
            "DescribeInstances": self._describe_instances,
            "DescribeTags": self._describe_tags,
            "DescribeScalingActivities": lambda call: aws.reply(call["Action"], _xml(Activities="")),
            "DescribeInstanceRefreshes": lambda call: aws.reply(call["Action"], _xml(InstanceRefreshes="")),
            "SetDesiredCapacity": self._resize,
        }

    def _describe_groups(self, call):
        time.sleep(AWS_SECONDS)
        names = [name for key, name in call.items() if key.startswith("AutoScalingGroupNames")]
        return aws.reply(call["Action"], _xml(AutoScalingGroups="".join(map(self._group, names))))

    def _group(self, name):
        facts = {"LifecycleState": "InService", "HealthStatus": "Healthy", "ProtectedFromScaleIn": "false"}
        rest = _xml(InstanceType=TYPE, AvailabilityZone=ZONE, **facts) + self._template
        group = _xml(
            AutoScalingGroupName=name,
            MinSize=0,
            MaxSize=NODES,
            DesiredCapacity=self.desired.get(name, NODES // GROUPS),
            AvailabilityZones=_xml(member=ZONE),
            Instances="".join(_xml(member=_xml(InstanceId=each) + rest) for each in self.instances[name]),
        )
        return _xml(member=group + self._template)

    def _describe_instances(self, call):
        rest = _xml(launchTime="2025-01-01T00:00:00Z", imageId="ami-1e749f67", placement=_xml(availabilityZone=ZONE))
        items = (
            _xml(item=_xml(instanceId=each, privateIpAddress=IPv4Address(10 << 24 | int(each[2:], 16))) + rest)
            for each in call.values()
            if each.startswith("i-")
        )
        return 200, _xml(DescribeInstancesResponse=_xml(reservationSet=_xml(item=_xml(instancesSet="".join(items)))))

    def _describe_tags(self, call):
        time.sleep(AWS_SECONDS)
        return 200, _xml(DescribeTagsResponse=_xml(tagSet=""))

    def _resize(self, call):
        self.desired[call["AutoScalingGroupName"]] = call["DesiredCapacity"]
        return aws.reply(call["Action"], "")


def _xml(**elements):
    return "".join(f"<{name}>{text}</{name}>" for name, text in elements.items())


class Site:
    def __init__(self, directory, server, cloud):
        self.directory, self.server, self.cloud = directory, server, cloud
        self._groups, self._versions = Groups(cloud), itertools.count(2)
        instances = itertools.chain(*self._groups.instances.values())
        shape = {key: manifests.SHAPE[key] for key in ("cpu", "memory")}
        nodes = [kube.node(f"n{n}", instance, **shape) for n, instance in enumerate(instances)]
        serve(server, NODES, None)
        self._list_pods, self._events = server.routes["pods"], queue.SimpleQueue()
        server.routes |= {
            "nodes": lambda request: self._watch(request, queue.SimpleQueue()) or listing(*nodes),
            "pods": lambda request: self._watch(request, self._events) or self._list_pods(request),
            "poddisruptionbudgets": lambda request: self._watch(request, queue.SimpleQueue()) or listing(),
            "noderesourcetopologies": lambda request: (404, {}),
        }

    def _watch(self, request, events):
        def until_the_timeout():
            end = time.monotonic() + int(request.query["timeoutSeconds"])
            try:
                while True:
                    yield events.get(timeout=max(end - time.monotonic(), 0))
            except queue.Empty:
                return

        return (200, until_the_timeout()) if "watch" in request.query else None

    def start(self, pools, period):
        home = Path(tempfile.mkdtemp(dir=self.directory))
        (home / "bench").mkdir()
        service = {
            "aws": {"endpoint_url": self.cloud.door.url},
            "clusters": {"bench": {"aws_region": aws.REGION, "kubeconfig_path": str(self.server.kubeconfig)}},
            # With no multiplier, each new pod needs a launch of its own.
            "autoscale_signal": {"period_minutes": period / 60, "parameters": {"pending_pods_multiplier": 0}},
            "cluster_config_directory": ".",
        }
        (home / "clusterman.yaml").write_text(yaml.safe_dump(service))
        for n in range(pools):
            pool = {"resource_groups": [{"asg": {"names": self._groups.names[n::pools]}}]}
            (home / f"bench/pool-{n}.kubernetes").write_text(yaml.safe_dump(pool))
        env = {"PATH": os.defpath, **aws.ENVIRONMENT, "XDG_STATE_HOME": str(home), "HOME": str(home)}
        env |= {key: os.environ[key] for key in ("PYTHONPATH",) if key in os.environ}
        arguments = ["autoscale", "--env-config-path", home / "clusterman.yaml", "--cluster", "bench"]
        arguments += ["--all-pools"] if pools > 1 else ["--pool", "pool-0"]
        return Daemon(SimpleNamespace(directory=home, env=env), "daemon", arguments, {})

    def replace_pods(self, numbers):
        for number in numbers:
            self._send("DELETED", generated_pod(number, NODES))
            self._send("ADDED", generated_pod(number, NODES, 1))

    def add_pending_pod(self, name):
        pod = kube.pod(name, "30", node="", labels={})
        pod["metadata"] |= {
            "namespace": "default",
            "uid": name,
            "creationTimestamp": time.strftime("%FT%TZ", time.gmtime()),
        }
        self._send("ADDED", pod | {"status": {"phase": "Pending", "conditions": [UNSCHEDULABLE]}})

    def _send(self, kind, pod):
        pod["metadata"]["resourceVersion"] = str(next(self._versions))
        self._events.put({"type": kind, "object": pod})


def used(daemon):
    """CPU seconds, and resident MB. /metrics would add its own cost."""
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(fields[21]) * os.sysconf(
        "SC_PAGE_SIZE"
    ) / 1e6


def steady(runs, period, periods):
    """Notes each daemon's CPU seconds and AWS calls in a period, and its memory."""
    for run in runs:
        run.daemon.wait_for(lambda run=run: len(run.daemon.records()) >= 2 * run.pools, "two cycles of each pool", 600)
    time.sleep(period / 6)
    before = [(used(run.daemon)[0], len(run.site.cloud.door.calls)) for run in runs]
    for n in range(periods):
        for run in runs:
            run.site.replace_pods(range(n * CHURN, (n + 1) * CHURN))
        time.sleep(period)
    for run, (seconds, calls) in zip(runs, before, strict=True):
        total, run.megabytes = used(run.daemon)
        run.seconds, run.calls = (total - seconds) / periods, (len(run.site.cloud.door.calls) - calls) / periods
        assert all(record["ok"] and record["joined_capacity"] == NODES // run.pools for record in run.daemon.records())


def reaction(run, name):
    calls = run.site.cloud.door.calls
    calls.clear()
    began = time.monotonic()
    run.site.add_pending_pod(name)
    resizes = run.daemon.wait_for(lambda: [call for call in calls if call[0] == "SetDesiredCapacity"], "growth")
    return resizes[0][2] - began


def start(stack, pools, period):
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    server, processes = stack.enter_context(StandIn(directory)), Processes(directory, {**os.environ, **aws.ENVIRONMENT})
    stack.callback(processes.stop)
    site = Site(directory, server, aws.Aws(processes))
    daemon = site.start(pools, period)
    stack.callback(daemon.terminate)
    return SimpleNamespace(site=site, daemon=daemon, pools=pools, delays=[])


def compare(one, many, period):
    def delay(found):
        return f"median {statistics.median(found.delays):.2f} s, most {max(found.delays):.2f} s"

    row("baseline: one pool's memory", f"{one.megabytes:.0f} MB")
    row(f"baseline: one pool, in a period of {period:g} s", f"{one.seconds:.2f} CPU s, {one.calls:.0f} AWS calls")
    row("baseline: one pool, from a new pod to the AWS call", delay(one))
    memory, cpu = many.megabytes / one.megabytes, many.seconds / one.seconds
    cycle = f"{many.seconds:.2f} CPU s, {many.calls:.0f} AWS calls"
    prompt = statistics.median(many.delays) <= 1
    return all(
        [
            row(f"{GROUPS} pools: memory", f"{many.megabytes:.0f} MB, {memory:.2f} times", "1.3 times", memory <= 1.3),
            row(f"{GROUPS} pools: a period", f"{cycle}, {cpu:.2f} times", "2 times", cpu <= 2),
            row(f"{GROUPS} pools: from a new pod to the AWS call", delay(many), "median 1 s", prompt),
        ]
    )


def main(period=60, periods=2):
    with contextlib.ExitStack() as stack:
        runs = [start(stack, pools, period) for pools in (1, GROUPS)]
        steady(runs, period, periods)
        for n, run in itertools.product(range(TRIALS), runs):
            time.sleep(1.5)
            run.delays.append(reaction(run, f"late-{n}"))
    return compare(*runs, period)


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
