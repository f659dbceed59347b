import math

import pytest
from msgspec import structs

from clusterman.core.metrics import MetricType, Sample
from clusterman.storage.sqlite import SqliteStore
from tests.support.builders import *

HOUR, DAY = 3600, 86400


class History:
    """A record and a point an hour, each from a new process."""

    def __init__(self, path, hours):
        self.path, self.days, (self.record,) = path, 14, minutes(pool(1), 1)
        self.store = SqliteStore(path, pool().pool)
        self.now = self.record.timestamp
        self.run(hours, self.store)

    def write(self, time, store=None):
        store = store or SqliteStore(self.path, pool().pool, records_days=self.days, metrics_days=self.days)
        store.add_samples([Sample(MetricType.APP, "a,b", int(time), 1)])
        store.add_record(structs.replace(self.record, timestamp=time))

    def run(self, hours, store=None):
        for _ in range(hours):
            self.now += HOUR
            self.write(self.now, store)

    def counts(self):
        records, points = self.store.records(0, self.now, 9999), self.store.series(MetricType.APP, "a,b", 0, self.now)
        return {"records": len(records), "points": len(points)}


@pytest.mark.parametrize("days", [365, 13, -365])
def test_a_clock_that_is_wrong_for_two_cycles_deletes_nothing(tmp_path, days):
    history = History(tmp_path / "db", 72)
    for cycle in range(2):
        history.write(history.now + days * DAY + 60 * cycle)
    assert len(history.store.records(0, math.inf, 9999)) == 74
    assert len(history.store.series(MetricType.APP, "a,b", 0, math.inf)) == 74


def test_retention_goes_on_once_the_clock_is_back(tmp_path):
    history = History(tmp_path / "db", 20)
    daemon = SqliteStore(history.path, pool().pool, records_days=1, metrics_days=1)
    history.write(history.now + 365 * DAY, daemon)
    history.run(20, daemon)
    assert history.counts() == {"records": 25, "points": 25}
    assert daemon.records(0, history.now, 1)[0].timestamp == history.now


def test_a_much_shorter_retention_is_reached_in_steps(tmp_path):
    history = History(tmp_path / "db", 100)
    history.days = 0.5
    history.run(1)
    assert 75 <= history.counts()["records"] < 100
    history.run(10)
    assert history.counts() == {"records": 13, "points": 13}
