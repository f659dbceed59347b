"""A store whose methods fail on request."""

from clusterman.errors import StorageError

READS = frozenset({"pause", "offset", "memory", "records", "series", "metric_keys"})
WRITES = frozenset({"set_pause", "set_offset", "save_memory", "add_record", "add_samples"})


class FailingStore:
    def __init__(self, store):
        self.store, self.failing = store, frozenset()

    def __getattr__(self, name):
        if name in self.failing:
            raise StorageError(f"{name} failed")
        return getattr(self.store, name)
