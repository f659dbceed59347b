"""The installed command on a Mesos pool, from Clusterman's files. It needs moto and no Kubernetes."""

import json

import pytest
import yaml

from tests.support.lab import Lab, aws
from tests.support.lab.mesos import DOWN, Master, window


@pytest.fixture
def site(tmp_path):
    lab = Lab(tmp_path)  # not started: only its commands and its moto are wanted
    try:
        lab.aws = aws.Aws(lab.processes)
        yield lab
        assert lab.aws.door.beyond_the_iam_policy() == set()
    finally:
        lab.__exit__()


def test_a_mesos_pool_grows_and_then_drains_a_busy_agent(site, tmp_path):
    def join(instances):
        found = site.aws.ec2.describe_instances(InstanceIds=instances)["Reservations"]
        return {i["InstanceId"]: master.add_agent(i["PrivateIpAddress"]) for r in found for i in r["Instances"]}

    with Master() as master, Master() as follower:
        follower.location, master.credential = master.location, "ops:hunter2"
        master.windows = [theirs := window({"hostname": "database", "ip": "10.255.0.1"})]
        service = {
            "aws": {"endpoint_url": site.aws.door.url},
            "cluster_config_directory": ".",
            "clusters": {"lab": {"aws_region": aws.REGION, "mesos_master_fqdn": follower.address}},
            "autoscaling": {"setpoint": 0.7, "target_capacity_margin": 0.1},
            "drain_termination_timeout_seconds": {"sfr": 1, "asg": 1},
            "mesos": {"mesos_agent_secret_path": "secret.json"},
        }
        limits = {"min_capacity": 1, "max_capacity": 9, "max_weight_to_remove": 5, "max_tasks_to_kill": 5}
        pool = {"resource_groups": [{"asg": {"tag": aws.TAG}}], "scaling_limits": limits, "draining_enabled": True}
        site.service_file = tmp_path / "clusterman.yaml"
        site.service_file.write_text(yaml.safe_dump(service))
        (tmp_path / "secret.json").write_text(json.dumps({"principal": "ops", "secret": "hunter2"}))
        (tmp_path / "lab").mkdir()
        (tmp_path / "lab/default.mesos").write_text(yaml.safe_dump(pool))

        ((first, old),) = join(site.aws.add_group("workers", 1)).items()
        master.add_task(old, 1, framework="chronos")
        peak = master.add_task(old, 3)
        site.once()
        assert site.aws.desired() == 2

        (new,) = join([instance for instance in site.aws.instances() if instance != first]).values()
        master.finish(peak)
        moved = master.add_task(new, 1)
        status = site.command("status", *site.pool_arguments, "--scheduler", "mesos", "-v")
        assert new["hostname"].partition(".")[0] in status.stdout, status.stdout + status.stderr
        assert (status.returncode, "2 of 8" in status.stdout) == (0, True)

        daemon = site.daemon()
        daemon.wait_for(lambda: DOWN in master.writes() and master.windows == [theirs], "the drain")
        assert (site.aws.instances(), master.killed, master.down) == ([first], [moved], set())
        assert daemon.terminate() == 0
        assert not any(text in daemon.log() for text in ("Traceback", "hunter2"))
