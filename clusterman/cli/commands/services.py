"""The processes that serve all of a cluster's pools."""

from typing import Annotated

import typer

from clusterman.cli import options

Pools = Annotated[list[str] | None, typer.Option("--pool", help="Only this pool. Repeatable.")]


@options.with_options(options.ServiceOptions)
def drainer(
    service: options.ServiceOptions,
    cluster: options.Cluster,
    pools: Pools = None,
    listen: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve probes and /metrics.")] = None,
    log_level: options.Verbosity = None,
    log_format: options.LogStyle = options.LogFormat.TEXT,
) -> None:
    """Serve a cluster's queues: spot warnings, lifecycle hooks, and Clusterman's drains and terminations.

    Example: clusterman drainer --cluster prod
    """
    options.start_service(log_level or options.LogLevel.INFO, log_format)
    from clusterman.daemon.drainer import run_drainer
    from clusterman.wiring.cluster import cluster_pools

    run_drainer(cluster_pools(service.installation(), cluster, pools, watch=True)[0], listen)


@options.with_options(options.ServiceOptions)
def collect(
    service: options.ServiceOptions,
    cluster: options.Cluster,
    pools: Pools = None,
    once: Annotated[bool, typer.Option("--once", help="Record once and exit.")] = False,
    spot_prices: Annotated[bool, typer.Option(help="Record the spot prices of the pools' instance types.")] = True,
    instance_types: Annotated[
        list[str] | None, typer.Option("--instance-type", help="One more type to record prices of. Repeatable.")
    ] = None,
    start_time: Annotated[str, typer.Option(help="Fetch prices from this time on. AWS keeps 90 days.")] = "now",
    log_level: options.Verbosity = None,
    log_format: options.LogStyle = options.LogFormat.TEXT,
) -> None:
    """Record pool metrics and spot prices for `simulate` and `tune`. It scales nothing.

    Example: clusterman collect --cluster prod --start-time -30d
    """
    options.start_service(log_level or options.LogLevel.INFO, log_format, stoppable=not once)
    import logging
    import time

    from clusterman.daemon.collector import Collector
    from clusterman.daemon.process import serve
    from clusterman.operations.unused import unused_flags
    from clusterman.times import parse_past
    from clusterman.wiring.cluster import cluster_pools

    if not spot_prices:
        flags = {"--instance-type": instance_types, "--start-time": start_time != "now"}
        for warning in unused_flags(flags, "with --no-spot-prices"):
            logging.getLogger(__name__).warning("%s", warning)
    since = parse_past(start_time, time.time(), "--start-time")
    served, all_loaded = cluster_pools(service.installation(), cluster, pools, watch=not once)
    collector = Collector(served, since if spot_prices else None, instance_types or [])
    if not once:
        serve(collector.collect, served[0].settings.batches.cluster_metrics.run_interval_seconds)
    elif not (collector.collect() and all_loaded):
        raise typer.Exit(1)
