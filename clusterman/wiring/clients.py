"""The connections to Kubernetes and AWS. They depend only on the cluster, so its pools can share them."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, TypeVar

from clusterman.config.settings import Settings

if TYPE_CHECKING:
    from clusterman.aws.catalogue import Catalogue
    from clusterman.aws.session import Session
    from clusterman.kubernetes.api import Api
    from clusterman.kubernetes.scheduler import KubernetesScheduler

_T = TypeVar("_T")


class ClusterReads(Enum):
    LIST_EACH_TIME = auto()
    LIST_ONCE = auto()
    WATCH = auto()


class ClientCache:
    """Owns the clients. Pools whose settings for a client are equal get the same one."""

    def __init__(self, reads: ClusterReads = ClusterReads.LIST_EACH_TIME) -> None:
        self.reads, self.opened = reads, contextlib.ExitStack()
        self._clients: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def get(self, key: Hashable, create: Callable[[], _T]) -> _T:
        with self._lock:
            if key not in self._clients:
                self._clients[key] = create()
            client: _T = self._clients[key]
            return client

    def close(self) -> None:
        self.opened.close()


class Clients:
    """Each client is imported and created on first use."""

    def __init__(self, settings: Settings, cache: ClientCache | None = None) -> None:
        kubernetes, aws = settings.kubernetes, settings.aws
        self._cache = cache or ClientCache()
        self._cluster = kubernetes.kubeconfig, kubernetes.context
        self._account = aws.region, aws.endpoint_url, aws.access_key_file

    @property
    def api(self) -> "Api":
        from clusterman.kubernetes.api import Api
        from clusterman.kubernetes.credentials import Credentials

        def create() -> Api:
            credentials = Credentials(*self._cluster)
            self._cache.opened.callback(credentials.close)
            return Api(credentials)

        return self._cache.get((Api, self._cluster), create)

    @property
    def session(self) -> "Session":
        from clusterman.aws.session import Session

        def create() -> Session:
            session = Session(*self._account)
            session.check()
            self._cache.opened.callback(session.close)
            return session

        return self._cache.get((Session, self._account), create)

    def catalogue(self, on_demand_prices: Mapping[str, float], wait_seconds: float) -> "Catalogue":
        from clusterman.aws.catalogue import Catalogue

        key = Catalogue, self._account, frozenset(on_demand_prices.items()), wait_seconds
        return self._cache.get(key, lambda: Catalogue(self.session, on_demand_prices, wait_seconds=wait_seconds))

    def scheduler(self, safe_to_evict: tuple[str, ...]) -> "KubernetesScheduler":
        """The annotations change how pods are read, so each set of them needs its own copy of the cluster."""
        from clusterman.kubernetes.listed_once import ListedOnceScheduler
        from clusterman.kubernetes.scheduler import KubernetesScheduler
        from clusterman.kubernetes.watching import WatchingScheduler

        def create() -> KubernetesScheduler:
            if self._cache.reads is ClusterReads.WATCH:
                return self._cache.opened.enter_context(contextlib.closing(WatchingScheduler(self.api, safe_to_evict)))
            kind = ListedOnceScheduler if self._cache.reads is ClusterReads.LIST_ONCE else KubernetesScheduler
            return kind(self.api, safe_to_evict)

        return self._cache.get((KubernetesScheduler, self._cluster, safe_to_evict), create)

    def close(self) -> None:
        self._cache.close()
