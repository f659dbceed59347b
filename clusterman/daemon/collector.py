"""The periodic work of `clusterman collect`."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Final

from clusterman.aws.spot_history import spot_price_history
from clusterman.core.wording import count, figure, some
from clusterman.cycle.metrics_writer import MetricsWriter
from clusterman.errors import ClustermanError
from clusterman.operations.collect import collect_pool, instance_types, price_samples
from clusterman.wiring.adapters import Adapters

logger = logging.getLogger(__name__)

_PUBLISHING_LAG_SECONDS: Final = 600


class Collector:
    def __init__(self, pools: Sequence[Adapters], prices_since: float | None, more_types: Sequence[str]) -> None:
        """Without `prices_since`, no price is recorded."""
        self._pools, self._since = pools, prices_since
        self._more_types = {name.strip().lower() for name in more_types}
        self._writers = [MetricsWriter(pool.settings.pool) for pool in pools]
        self._priced_at = -math.inf
        self._priced_until: dict[tuple[str, str], float] = {}  # by store and instance type
        for name in dict.fromkeys(pool.history_name for pool in pools):
            logger.info("recording in %s", name)

    def collect(self) -> bool:
        """Returns whether everything was recorded."""
        ok, types = True, dict[str, tuple[Adapters, set[str]]]()
        for pool, writer in zip(self._pools, self._writers, strict=True):
            settings = pool.settings
            try:
                state = collect_pool(writer, settings.policy, pool.manager(), pool.history)
            except ClustermanError as error:
                logger.error("%s: %s", settings.pool.pool, error)
                ok = False
                continue
            cpus = (figure(amounts.cpus) for amounts in (state.allocated, state.total, state.pending))
            logger.info("%s: %s of %s cpus allocated, %s pending", settings.pool.pool, *cpus)
            types.setdefault(pool.history_name, (pool, set(self._more_types)))[1].update(instance_types(state))
        due = time.monotonic() - self._priced_at >= self._pools[0].settings.batches.spot_prices.run_interval_seconds
        if self._since is not None and due:
            self._priced_at = time.monotonic()
            for pool, names in types.values():
                ok &= self._record_prices(pool, names, self._since)
        return ok

    def _record_prices(self, pool: Adapters, types: set[str], since: float) -> bool:
        now, keys = time.time(), [(pool.history_name, name) for name in types]
        start = min((self._priced_until.get(key, since) for key in keys), default=now)
        try:
            changes = spot_price_history(pool.session, types, min(start, now), now)
            samples = price_samples(changes, pool.settings.batches.spot_prices.dedupe_interval_seconds)
            pool.history.add_samples(samples)
        except ClustermanError as error:
            logger.error("%s", error)
            return False
        self._priced_until |= dict.fromkeys(keys, now - _PUBLISHING_LAG_SECONDS)
        logger.info("%s of %s", count(len(samples), "spot price"), some(sorted(types)) or "no instance type")
        if unpriced := sorted(self._more_types - {kind for _, kind, _, _ in changes}):
            logger.warning("AWS has no spot price for %s; check --instance-type", some(unpriced))
        return True
