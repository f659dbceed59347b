"""Reading, adding to and generating a pool's recorded metrics."""

import time
from pathlib import Path

from clusterman.config.documents import read_document
from clusterman.core.metrics import MetricType, Point, Sample
from clusterman.core.wording import count
from clusterman.traces.generating import generate
from clusterman.traces.metrics_file import read_metrics
from clusterman.wiring.adapters import Adapters

Series = dict[tuple[MetricType, str], list[Point]]


def recorded_series(pool: Adapters, start: float, end: float, *, scan: bool) -> Series:
    """In DynamoDB, only `scan` finds metrics that the config does not name."""
    store, search = pool.history, scan or not pool.uses_dynamodb
    keys = pool.metrics_in(store, start, end, search=search)
    if search:
        keys += [(MetricType.APP, key) for key in store.metric_keys(MetricType.APP, "", start, end)]
    return {which: points for which in dict.fromkeys(keys) if (points := store.series(*which, start, end))}


def add_samples(pool: Adapters, samples: list[Sample]) -> str | None:
    """Returns a warning if some are too old to be kept."""
    storage = pool.settings.storage
    if pool.uses_dynamodb:
        pool.check_account()
    pool.history.add_samples(samples)
    days = storage.dynamo.metrics_days if pool.uses_dynamodb else storage.metrics_days
    oldest = time.time() - days * 86400
    if expired := sum(sample.time < oldest for sample in samples):
        return f"{count(expired, 'point')} from over {days:g} days ago will not be kept; raise storage.metrics_days"
    return None


def generate_samples(design: Path, history: Path | None, seed: int) -> list[Sample]:
    recorded = read_metrics(history) if history else []

    def series(kind: MetricType, key: str, start: float, end: float) -> list[Point]:
        points = [(s.time, s.value) for s in recorded if (s.kind, s.key) == (kind, key) and start <= s.time <= end]
        if not points:
            raise ValueError("`frequency: historical` needs --history, a metrics file that has this key in that time")
        return points

    return generate(read_document(design), str(design), seed, time.time(), series)
