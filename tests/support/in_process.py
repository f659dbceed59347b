"""Runs the command in this process, on a pool whose cloud, cluster and store are simulated."""

import json
import time
from unittest import mock

from typer.testing import CliRunner

from clusterman.cli.app import app
from clusterman.core.record import PoolId
from clusterman.errors import ClustermanError
from clusterman.simulator.world import World
from clusterman.wiring.adapters import Adapters
from tests.support.builders import size


def run(*arguments, **keywords):
    """An expected error is the result's `error`; any other is raised."""
    result = CliRunner().invoke(app, list(map(str, arguments)), prog_name="clusterman", **keywords)
    if result.exception and not isinstance(result.exception, ClustermanError | SystemExit):
        raise result.exception
    result.error = str(result.exception) if isinstance(result.exception, ClustermanError) else None
    return result


def records(result):
    assert result.exit_code == 0, result.error or result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


class Site:
    def __init__(self, directory, nodes, *, minutes_ago=0, scheduler="kubernetes", name="a", **group):
        self.world = World(start=time.time() - 60 * minutes_ago, pool=PoolId("prod", "web", scheduler))
        self.world.add_group(name, nodes, **{"allocatable": size(), **group})
        self.service_file, self.pool_file = directory / "clusterman.yaml", directory / f"prod/web.{scheduler}"
        self.service_file.write_text("clusters: {prod: {aws_region: us-west-2, mesos_master_fqdn: 127.0.0.1}}")
        self.pool_file.parent.mkdir()
        self.configure()

    def configure(self, **keys):
        pool = {"resource_groups": [{"asg": {"name": "a"}}], "scaling_limits": {"max_tasks_to_kill": 100}, **keys}
        self.pool_file.write_text(json.dumps(pool))

    def __call__(self, *arguments, **keywords):
        world, named = self.world, ("--cluster", "prod", "--pool", "web", "--env-config-path", self.service_file)
        with (
            mock.patch.multiple(Adapters, cloud=world.cloud, scheduler=world.cluster, store=world.store),
            mock.patch("clusterman.cli.commands.manage.log_by_default"),
            mock.patch("signal.signal"),
        ):
            return run(*arguments, *named, **keywords)
