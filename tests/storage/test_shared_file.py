import threading
from concurrent.futures import ThreadPoolExecutor

from clusterman.core.memory import Memory
from clusterman.core.record import PoolId
from clusterman.storage.sqlite import SqliteStore


def test_many_pools_of_one_process_can_create_the_file_and_write_at_the_same_moment(tmp_path):
    stores = [SqliteStore(tmp_path / "db", PoolId("prod", f"pool-{n}")) for n in range(20)]
    together = threading.Barrier(len(stores))

    def cycle(store):
        together.wait()
        store.save_memory(Memory(observed_at=1))
        return store.memory().observed_at

    with ThreadPoolExecutor(len(stores)) as threads:
        assert list(threads.map(cycle, stores)) == [1] * len(stores)
