"""A signal of your own. workers.kubernetes names it as backlog:Backlog."""

from clusterman.signals import Request, Signal


class Backlog(Signal):
    def evaluate(self, context):
        waiting = context.metrics["jobs_waiting"]
        jobs = waiting[-1][1] if waiting else 0
        return Request(cpus=context.pool.allocated.cpus + jobs * context.parameters["cpus_per_job"])
