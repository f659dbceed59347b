"""Notices demand that is probably in another unit than the one in which it was read."""

from collections.abc import Collection, Sequence
from typing import Final

from clusterman.core.resources import Resources
from clusterman.core.wording import figure
from clusterman.errors import ConfigError
from clusterman.traces.demand import Trace

_MAX_LIKELY_NODES: Final = 10_000  # twice the size of cluster that Kubernetes supports
_LIKELY_MB_PER_CPU: Final = (32, 1_000_000)  # EC2 instances have from 250 to about 70,000
_HINTS: Final = {
    "cpus": "cpus is read in cores; for millicores, pass --unit cpus=millicores",
    "mem": "mem is read in MB; for another unit, pass one such as --unit mem=bytes or --unit mem=GiB",
    "disk": "disk is read in MB; for another unit, pass one such as --unit disk=bytes or --unit disk=GiB",
    "gpus": "gpus is read in whole GPUs",
}
_OUR_UNITS: Final = {"cpus": "cores", "mem": "MB", "disk": "MB", "gpus": "gpus"}


def check_scale(trace: Trace, sizes: Sequence[Resources], confirmed: Collection[str]) -> list[str]:
    """Raises ConfigError for demand that is far too large for these nodes, and returns notes about lesser doubts.

    `confirmed` names the resources whose unit the user has given.
    """
    peaks = {name: max(value[name] for value in trace.values) for name in trace.resources if name not in confirmed}
    for name, peak in peaks.items():
        largest = max(size[name] for size in sizes)
        if not largest:
            continue
        requests = [job.requests[name] for job in trace.jobs or () if job.requests[name]]
        if requests and min(requests) > 20 * largest:
            problem = f"every pod requests at least {figure(min(requests))} of {name}"
        elif peak > _MAX_LIKELY_NODES * largest:
            problem = f"the demand for {name} reaches {figure(peak)}, which needs {peak / largest:,.0f} nodes"
        else:
            continue
        raise ConfigError(
            f"{problem}, and a node has {figure(largest)}. Check the units of both: {_HINTS[name]}. "
            f"If they are right, pass --unit {name}={_OUR_UNITS[name]}"
        )
    if "cpus" in peaks and "mem" in peaks:
        ratio, (low, high) = peaks["mem"] / peaks["cpus"], _LIKELY_MB_PER_CPU
        if not low <= ratio <= high:
            return [f"the demand has {figure(ratio)} MB for each cpu, so check the units: {_HINTS['mem']}"]
    return []
