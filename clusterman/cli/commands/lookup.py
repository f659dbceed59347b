"""`list-clusters`, `list-pools` and `node-info`."""

import json
from typing import Annotated

import typer

from clusterman import __version__
from clusterman.cli import options


@options.with_options(options.ServiceOptions)
def list_clusters(files: options.ServiceOptions, as_json: options.Json = False) -> None:
    """List the clusters in the service file.

    Example: clusterman list-clusters --env-config-path clusterman.yaml
    """
    from clusterman.cli.views.output import say

    clusters = files.installation().clusters
    for line in [json.dumps(clusters)] if as_json else clusters:
        say(line)


@options.with_options(options.ServiceOptions)
def list_pools(files: options.ServiceOptions, cluster: options.Cluster, as_json: options.Json = False) -> None:
    """List a cluster's pools.

    Example: clusterman list-pools --cluster prod
    """
    from clusterman.cli.views.output import print_table, warn
    from clusterman.config.locating import SCHEDULERS

    installation = files.installation()
    pools = installation.pools(cluster)
    if not pools:
        warn(f"there is no pool file in {installation.directory / cluster}; see --cluster-config-directory")
    if as_json:
        print(json.dumps({name: [pool.pool for pool in pools if pool.scheduler == name] for name in SCHEDULERS}))
        return
    print_table((pool.pool, pool.scheduler) for pool in pools)


def node_info(as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not YAML.")] = False) -> None:
    """Show this host's usable cpus and memory, within its affinity and cgroup limits.

    Example: clusterman node-info --json | jq .cpu_count
    """
    import yaml

    from clusterman.operations.node_info import read_host

    host = read_host()
    info = {
        "cpu_count": host.cpu_count,
        "memory_bytes": host.memory_bytes,
        "version": __version__,
        "errors": host.errors,
    }
    print(json.dumps(info) if as_json else yaml.safe_dump(info, sort_keys=False).rstrip())
