import threading

from clusterman.bounded import on_thread
from clusterman.core.lazy import cached_property


class Pool:
    def __init__(self, compute):
        self._compute = compute

    @cached_property
    def demand(self):
        return self._compute()


def test_it_is_computed_once():
    pool = Pool(object)
    assert pool.demand is pool.demand


def test_a_slow_instance_delays_no_other():
    begun, release = threading.Event(), threading.Event()
    slow = on_thread(lambda: Pool(lambda: begun.set() or release.wait(10)).demand)
    begun.wait(10)
    assert Pool(lambda: 1).demand == 1
    release.set()
    assert slow.result()
