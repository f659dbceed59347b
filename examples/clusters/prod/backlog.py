"""A custom signal. workers.kubernetes refers to it as backlog:Backlog."""

from clusterman.signals import Request, Signal


class Backlog(Signal):
    def evaluate(self, context):
        running, jobs = (context.metrics[name][-1][1] for name in ("cpus_allocated", "jobs_waiting"))
        return Request(cpus=running + jobs * context.parameters["cpus_per_job"])
