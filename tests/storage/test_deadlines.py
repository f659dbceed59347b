import sqlite3
import threading

import pytest

from clusterman import PoolId
from clusterman.core.memory import Memory
from clusterman.core.snapshot import Pause
from clusterman.errors import StorageError
from clusterman.storage.deadlines import DeadlineStore
from clusterman.storage.sqlite import SqliteStore
from tests.support.builders import *
from tests.support.failing_store import READS, WRITES
from tests.support.lab.processes import wait_for


class HangingStore:
    def __init__(self, store, hanging):
        self.store, self.hanging, self.released, self.hung = store, hanging, threading.Event(), []

    def __getattr__(self, name):
        def call(*arguments):
            if name in self.hanging and not self.released.is_set():
                self.hung.append(name)
                self.released.wait(30)
            return getattr(self.store, name)(*arguments)

        return call


@pytest.mark.parametrize(("hanging", "calls"), [(READS | WRITES, ["memory", "add_samples"]), (WRITES, ["add_samples"])])
def test_a_hanging_store_is_waited_for_once_and_the_pool_grows(hanging, calls):
    world = pool(5)
    inner = HangingStore(world.store, hanging)
    world.store = DeadlineStore(inner, "hanging", seconds=0.5)
    autoscaler = world.autoscaler(generous(), Asks(cpus=28))
    assert "did not answer" in message(autoscaler.run(), "store_failed")
    assert desired(world) == [10]
    assert not autoscaler.run().ok
    assert wait_for(lambda: len(inner.hung) >= len(calls) and inner.hung, "the calls", every=0.01) == calls
    inner.released.set()
    wait_for(lambda: autoscaler.run().ok, "the store to be used again", every=0.01)


def test_the_pause_is_read_while_a_write_waits_for_a_locked_file(tmp_path):
    inner = SqliteStore(tmp_path / "db", PoolId("c", "p"))
    inner.set_pause(Pause(0))
    store, other = DeadlineStore(inner, "locked", seconds=0.5), sqlite3.connect(tmp_path / "db")
    other.execute("BEGIN EXCLUSIVE")
    with pytest.raises(StorageError, match="did not answer"):
        store.save_memory(Memory())
    assert store.pause(1) == Pause(0)
    other.close()
