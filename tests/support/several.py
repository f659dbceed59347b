"""A cluster of several pools, for commands and for the real daemon with its threads. Each has a simulated cloud."""

import contextlib
import itertools
import json
import threading
import time
from unittest import mock

from msgspec import structs

from clusterman.config.loading import load_settings
from clusterman.config.selection import Selection
from clusterman.core.record import PoolId
from clusterman.daemon.all_gauges import registry_of
from clusterman.daemon.loop import Loop
from clusterman.daemon.mode import Mode
from clusterman.daemon.overview import Overview
from clusterman.daemon.supervisor import Supervisor
from clusterman.simulator.world import World
from clusterman.wiring.adapters import Adapters
from tests.support.builders import add_pending, size
from tests.support.in_process import run

POOL_LABEL = "clusterman.com/pool"


class _Cluster:
    """The nodes and pending pods of every pool's world."""

    def __init__(self, worlds, own):
        self._worlds, self._own = worlds, own

    def cluster(self):
        parts = [world.cluster.cluster() for world in list(self._worlds.values())]
        nodes, pending = (tuple(each for part in parts for each in getattr(part, key)) for key in ("nodes", "pending"))
        return structs.replace(parts[0], nodes=nodes, pending=pending)

    def __getattr__(self, name):
        return getattr(self._own.cluster, name)


class Estate:
    """The time of its pools stands still. The store is a real SQLite file."""

    def __init__(self, directory):
        self.directory, self.worlds, self._serial = directory, {}, itertools.count(1)
        self.service_file = directory / "clusterman.yaml"
        self.configure_service()
        (directory / "prod").mkdir()

    def configure_service(self, **keys):
        service = {"clusters": {"prod": {"aws_region": "us-west-2"}}, "storage": {"path": "state/db"}, **keys}
        self.service_file.write_text(json.dumps(service))

    def add_pool(self, name, cpus=4, nodes=0, taints=(), **keys):
        world = World(start=time.time(), pool=PoolId("prod", name))
        world.cloud._serial = self._serial
        world.add_group(f"{name}-group", nodes, allocatable=size(cpus), taints=taints, labels={POOL_LABEL: name})
        self.worlds[name] = world
        self.configure(name, **keys)
        return world

    def configure(self, name, **keys):
        signal = {"parameters": {"pending_pods_multiplier": 0}}
        groups = [{"asg": {"name": f"{name}-group"}}]
        self.file(name).write_text(json.dumps({"resource_groups": groups, "autoscale_signal": signal, **keys}))

    def add_pending(self, *cpus):
        """One pod of each size. They name no pool."""
        return [pod for each in cpus for pod in add_pending(next(iter(self.worlds.values())), each)]

    def file(self, name):
        return self.directory / f"prod/{name}.kubernetes"

    def desired(self):
        return {name: world.cloud.group(f"{name}-group").desired for name, world in self.worlds.items()}

    def connected(self):
        def world_of(adapters):
            return self.worlds[adapters.settings.pool.pool]

        return mock.patch.multiple(
            Adapters,
            cloud=property(lambda adapters: world_of(adapters).cloud),
            scheduler=property(lambda adapters: _Cluster(self.worlds, world_of(adapters))),
        )

    def __call__(self, *arguments, **keywords):
        with mock.patch("clusterman.cli.options.set_up_logging"):
            return run(*arguments, "--cluster", "prod", "--env-config-path", self.service_file, **keywords)

    @contextlib.contextmanager
    def daemon(self, names=None):
        def load(pool, scheduler):
            return load_settings(self.service_file, "prod", pool, scheduler)

        loop = Loop()
        supervisor = Supervisor(Selection("prod", names, service_file=self.service_file), load, Mode(), loop, print)
        thread = threading.Thread(target=loop.run, args=(supervisor,), daemon=True)
        with contextlib.closing(supervisor):
            supervisor.roster.open()
            supervisor.start()
            thread.start()
            try:
                yield Daemon(supervisor)
            finally:
                loop.stop()
                thread.join()


class Daemon:
    def __init__(self, supervisor):
        self.supervisor, self.registry, self.overview = supervisor, registry_of(supervisor), Overview(supervisor)

    def running(self):
        return sorted(pool.pool for pool in self.supervisor.roster.running)

    def latest(self, name):
        return self.supervisor.roster.running[PoolId("prod", name)].runtime.latest

    def pod_arrived(self, pod):
        """As the watch reports it."""
        self.supervisor._pod_arrived(pod)

    def cluster_gauge(self, name, **labels):
        return self.registry.get_sample_value(f"clusterman_{name}", {"cluster": "prod", "dry_run": "False", **labels})

    def gauge(self, name, pool, **labels):
        labels |= {"cluster": "prod", "pool": f"{pool}.kubernetes", "dry_run": "False"}
        return self.registry.get_sample_value(f"clusterman_{name}", labels)
