"""One consumer for each interruption queue, however many pools name it."""

from collections import Counter
from collections.abc import Iterable

from clusterman.daemon.runtime import Runtime
from clusterman.interruptions.instance_index import ServedPool
from clusterman.interruptions.service import Drainer
from clusterman.ports import Inbox

_Pools = dict[Runtime, ServedPool]


class _Queue:
    def __init__(self, inbox: Inbox) -> None:
        self._pools: _Pools = {}
        self.drainer = Drainer([], [inbox], self._active)
        self.drainer.start()

    def serve(self, pools: _Pools) -> None:
        if pools == self._pools:
            return
        self.drainer.serve(list(pools.values()))
        if self._pools.keys() - pools.keys():
            # The messages return to the queue, for this process or for the one that now has that pool.
            self.drainer.consumer.halt()
        self._pools = pools

    def _active(self) -> bool:
        pools = self._pools
        return bool(pools) and all(runtime.leading for runtime in pools)


class Queues:
    def __init__(self) -> None:
        self._queues: dict[str, _Queue] = {}  # by URL

    def serve(self, runtimes: Iterable[Runtime]) -> None:
        """Call it again whenever a pool may have come, gone, been reloaded or changed its leader."""
        leading: dict[str, _Pools] = {}
        for runtime in runtimes:
            if (url := runtime.settings.queues.pool) and (inbox := runtime.connections.inbox):
                if url not in self._queues:
                    self._queues[url] = _Queue(inbox)
                if runtime.leading:
                    leading.setdefault(url, {})[runtime] = runtime.served
        for url, queue in self._queues.items():
            queue.serve(leading.get(url, {}))

    def counts(self) -> Counter[tuple[str, str]]:
        return sum((queue.drainer.consumer.counts.copy() for queue in list(self._queues.values())), Counter())

    def close(self) -> None:
        for queue in self._queues.values():
            queue.drainer.close()
