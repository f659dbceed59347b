"""Finds the API server and the credentials for it, using the official client's loaders."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final, TypeVar

import urllib3
from kubernetes import config
from kubernetes.client.configuration import Configuration
from kubernetes.client.rest import RESTClientObject

from clusterman.bounded import Bounded
from clusterman.errors import ConfigError, ObservationError

_T = TypeVar("_T")
_PLUGIN_TIMEOUT_SECONDS: Final = 20
_TOKEN_VALID_SECONDS: Final = 30


def current_context(kubeconfig: Path | None) -> str | None:
    """Returns None if there is no kubeconfig, as in a pod that uses its service account."""
    try:
        current = config.list_kube_config_contexts(str(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG"))[1]
    except config.ConfigException:
        return None
    return os.environ.get("KUBECONTEXT") or str(current["name"])


class Credentials:
    def __init__(
        self, kubeconfig: Path | None, context: str | None, plugin_timeout: float = _PLUGIN_TIMEOUT_SECONDS
    ) -> None:
        self._kubeconfig, self._context, self._within_deadline = kubeconfig, context, Bounded(plugin_timeout)
        self._lock = threading.Lock()
        self._configuration: Any = None
        self._pool: urllib3.PoolManager | None = None
        self._headers: dict[str, str] = {}
        self._headers_at = float("-inf")
        self._ever_loaded = False

    def current(self) -> tuple[urllib3.PoolManager, str, dict[str, str]]:
        """Returns a connection pool, the server's address and the headers that authenticate a request."""
        with self._lock:
            if self._pool is None:
                self._configuration = self._bounded(self._load)
                self._pool = RESTClientObject(self._configuration).pool_manager
                self._ever_loaded, self._headers_at = True, float("-inf")
            if time.monotonic() - self._headers_at > _TOKEN_VALID_SECONDS:
                settings = self._bounded(self._configuration.auth_settings).values()
                self._headers = {entry["key"]: entry["value"].strip() for entry in settings if entry["value"]}
                self._headers_at = time.monotonic()
            return self._pool, self._configuration.host.rstrip("/"), self._headers

    def forget(self) -> None:
        """Reloads the credentials on the next request, because the server no longer accepts them."""
        with self._lock:
            self._pool = None

    def close(self) -> None:
        if pool := self._pool:
            pool.clear()

    def _load(self) -> Any:
        configuration = Configuration()
        configuration.connection_pool_maxsize = 24
        # The configured kubeconfig comes first, so that running in a pod cannot select another cluster.
        path = str(self._kubeconfig) if self._kubeconfig else os.environ.get("KUBECONFIG")
        in_cluster = not path and "KUBERNETES_SERVICE_HOST" in os.environ
        path = path or os.path.expanduser("~/.kube/config")
        try:
            if in_cluster:
                config.load_incluster_config(configuration)
            else:
                context = self._context or os.environ.get("KUBECONTEXT")
                config.load_kube_config(path, context, configuration, persist_config=False)
        except Exception as error:  # the loaders also raise YAML, base64 and file errors
            # Only the client's own messages are known not to quote a secret.
            cause = (
                str(error) if isinstance(error, config.ConfigException) else f"it is malformed ({type(error).__name__})"
            )
            if not in_cluster and not any(map(os.path.exists, path.split(os.pathsep))):
                cause = "there is no such file"
            source = "the pod's service account" if in_cluster else f"the kubeconfig {path}"
            kind = ObservationError if self._ever_loaded else ConfigError
            raise kind(f"{source} cannot be used: {cause}; check the cluster's kubeconfig_path") from None
        return configuration

    def _bounded(self, call: Callable[[], _T]) -> _T:
        """The client runs exec plugins with no timeout."""
        try:
            return self._within_deadline(call)
        except TimeoutError:
            seconds = self._within_deadline.seconds
            raise ObservationError(
                f"the kubeconfig's exec plugin returned no credentials within {seconds:g} s"
            ) from None
        except (OSError, config.ConfigException) as error:
            raise ObservationError(f"the Kubernetes credentials could not be renewed: {error}") from error
