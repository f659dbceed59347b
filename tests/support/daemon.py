"""The daemon's loop and runtime on the simulated world. The test steps the loop, and no real time passes."""

import json
from concurrent.futures import Future
from types import SimpleNamespace

from clusterman.actions.runners import InlineRunner
from clusterman.config.loading import load_settings
from clusterman.daemon.connections import Connections
from clusterman.daemon.loop import Loop
from clusterman.daemon.mode import Mode
from clusterman.daemon.runtime import Runtime
from clusterman.planner.decide import decide
from tests.support.builders import add_pending


def slow_signals(seconds):
    return lambda call: 0 if call.func is decide else seconds


def slow_search(seconds):
    """Checking a shortlist is quick."""
    return lambda call: seconds if call.func is decide and call.keywords["searched"] is None else 0


def slow_decisions(seconds):
    return lambda call: seconds if call.func is decide else 0


def lease(*, leading):
    """Stands in for a LeaseElector."""
    return SimpleNamespace(leading=leading, problem=None, close=lambda: None)


class SimulatedDaemon:
    def __init__(self, world, directory, *, elector=None, dry_run=False, **keys):
        """`keys` go in the pool file."""
        self.world, self.printed, self._began = world, [], world.now()
        self.delay_of = lambda call: 0  # simulated seconds that a signal job or a decision takes
        self.service_file, self.pool_file = directory / "clusterman.yaml", directory / "simulated/default.kubernetes"
        self.service_file.write_text("clusters: {simulated: {aws_region: us-west-2}}")
        self.pool_file.parent.mkdir()
        self.configure(**keys)
        connections = Connections(
            cloud=world.cloud,
            scheduler=world.cluster,
            store=world.store,
            clock=world,
            new_cloud=lambda settings: world.cloud,
            new_runner=lambda wake: InlineRunner(world),
            start_job=self._start_job,
            elector=elector,
        )
        self.loop = Loop(world.now)
        self.runtime = Runtime(
            self._load(), self._load, Mode(dry_run=dry_run), self.loop, connections, self.printed.append
        )

    def configure(self, **keys):
        limits = {"max_tasks_to_kill": 100, "max_weight_to_remove": 100, **keys.pop("scaling_limits", {})}
        # With no multiplier, each pending pod gets exactly the room that it needs.
        signal = {"period_minutes": 1, "parameters": {"pending_pods_multiplier": 0}}
        defaults = {"resource_groups": [{"asg": {"name": "a"}}], "autoscale_signal": signal}
        self.pool_file.write_text(json.dumps({**defaults, "scaling_limits": limits, **keys}))

    def run_for(self, seconds):
        end = self.world.now() + seconds
        while self.world.now() < end:
            self.world.sleep(min(max(self.loop.step(self.runtime), 0.01), end - self.world.now()))

    def add_pod(self, cpus=3, **fields):
        """A pending pod, reported as the watch reports it."""
        self.runtime.pod_arrived(*add_pending(self.world, cpus, **fields))

    def records(self):
        return self.world.store.records(0, self.world.now() + 1, 10_000)

    def cycle_times(self, *, growth_only=False):
        """Seconds since the start."""
        return [round(r.timestamp - self._began, 1) for r in self.records() if r.growth_only == growth_only]

    def gauge(self, name, **labels):
        labels |= {"cluster": "simulated", "pool": "default.kubernetes", "dry_run": "False"}
        return self.runtime.gauges.registry.get_sample_value(f"clusterman_{name}", labels)

    def _start_job(self, call):
        """Stands in for a thread."""
        future = Future()
        if delay := self.delay_of(call):
            self.world.at(self.world.now() + delay, lambda: future.set_result(call()))
        else:
            future.set_result(call())
        return future

    def _load(self):
        return load_settings(self.service_file, "simulated", "default")
