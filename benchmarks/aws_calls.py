"""The AWS calls for 50 Auto Scaling groups that the config names one by one, as `init` writes them."""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import row
from clusterman import PoolId
from clusterman.aws.cloud import AwsCloud
from clusterman.aws.session import Session
from clusterman.core.discovery import GroupSelector
from tests.support.lab.aws import ENVIRONMENT, REGION, Aws
from tests.support.lab.processes import Processes

GROUPS = 50
NO_REFRESHES = (
    "<DescribeInstanceRefreshesResponse><DescribeInstanceRefreshesResult><InstanceRefreshes/>"
    "</DescribeInstanceRefreshesResult></DescribeInstanceRefreshesResponse>"
)


def measure(aws):
    names = [f"g{n}" for n in range(GROUPS)]
    for n, name in enumerate(names):
        aws.add_group(name, int(n % 5 > 0), instance_type=f"{'mcr'[n % 3]}5.{('large', 'xlarge')[n % 2]}")
    aws.door.spoil["DescribeInstanceRefreshes"] = lambda call: (200, NO_REFRESHES)  # moto lacks this call
    session = Session(REGION, aws.door.url)
    cloud = AwsCloud(session, PoolId("lab", "default"), [GroupSelector(names=(name,)) for name in names], {})

    def calls(action):
        aws.door.calls.clear()
        action()
        return len(aws.door.calls)

    def one_by_one():
        client = session.client("autoscaling")
        for name in names:
            client.describe_auto_scaling_groups(AutoScalingGroupNames=[name])
            client.describe_instance_refreshes(AutoScalingGroupName=name)

    row("baseline: each group and its refreshes in turn", f"{calls(one_by_one)} calls")
    first, later = calls(cloud.groups), calls(cloud.groups)
    return all(
        [
            row(f"{GROUPS} named groups: the first cycle", f"{first} calls", "8 calls", first <= 8),
            row("a later cycle", f"{later} calls", "3 calls", later <= 3),
        ]
    )


def main():
    os.environ.update(ENVIRONMENT)
    with tempfile.TemporaryDirectory() as directory:
        processes = Processes(Path(directory), dict(os.environ))
        try:
            return measure(Aws(processes))
        finally:
            processes.stop()


if __name__ == "__main__":
    sys.exit(not main())
