"""The process of `clusterman drainer`."""

import contextlib
import logging
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, ProcessCollector

from clusterman.aws.inbox import SqsInbox
from clusterman.core.wording import some
from clusterman.daemon.gauges import NoticeCounts
from clusterman.daemon.process import serve
from clusterman.daemon.server import Server, parse_address
from clusterman.errors import ClustermanError, ConfigError
from clusterman.interruptions.service import Drainer
from clusterman.wiring.adapters import Adapters, served_pool

logger = logging.getLogger(__name__)

_REFRESH_SECONDS = 60


def run_drainer(pools: Sequence[Adapters], listen: str | None) -> None:
    address = parse_address(listen) if listen else None
    first = pools[0].settings
    requests = (first.queues.drain, first.queues.termination)
    urls = dict.fromkeys(filter(None, (first.queues.warning, *requests)))
    if not urls:
        keys = "warning_queue_url, drain_queue_url or termination_queue_url"
        raise ConfigError(f"{first.files[0]}: clusters.{first.pool.cluster}: has no {keys}; add one for the drainer")
    inboxes = [SqsInbox(pools[0].session, url, requests=url in requests) for url in urls]
    served = [served_pool(pool.settings, pool.cloud, pool.scheduler, pool.store) for pool in pools]
    drainer, problems = Drainer(served, inboxes), ["the pools have not been observed yet"]

    def refresh() -> None:
        """Lists instances and nodes in advance, so that a notice does not wait and bad credentials show early."""
        found = [str(error) for error in drainer.consumer.index.refresh()]
        for scheduler in {pool.scheduler for pool in pools}:
            try:
                scheduler.cluster()
            except ClustermanError as error:
                found.append(str(error))
        problems[:] = found
        for problem in found:
            logger.error("%s", problem)

    with contextlib.ExitStack() as stack:
        if address:
            registry = CollectorRegistry()
            ProcessCollector(registry=registry)
            registry.register(NoticeCounts(first.pool.cluster, drainer.consumer.counts))
            checks = {"/healthz": drainer.stuck, "/readyz": lambda: drainer.problem() or min(problems, default=None)}
            stack.callback(Server(address, checks, registry, lambda: "Try /healthz, /readyz or /metrics.").close)
        logger.info(
            "reading %s for %s", ", ".join(inbox.name for inbox in inboxes), some([p.id.pool for p in served], 20)
        )
        drainer.start()
        stack.callback(drainer.close)
        serve(refresh, _REFRESH_SECONDS)
