"""Reads a cluster from the output of `kubectl get -o json` or `-o yaml`."""

from collections import Counter
from collections.abc import Iterator
from typing import Final

import msgspec
import yaml

from clusterman.core.nodes import Cluster
from clusterman.errors import ConfigError
from clusterman.kubernetes.api import Api, ApiError
from clusterman.kubernetes.cache import AnyMirror, ClusterCache
from clusterman.kubernetes.credentials import Credentials

EXPORT: Final = "kubectl get nodes,pods,pdb,pvc,pv,namespaces --all-namespaces -o json"
_MAX_DEPTH: Final = 200
_LOADER: Final = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Document(msgspec.Struct):
    kind: str = ""
    items: list[msgspec.Raw] | None = None


class SavedCluster:
    """An object replaces an earlier one of the same name."""

    def __init__(self, safe_to_evict: tuple[str, ...]) -> None:
        cache = self._cache = ClusterCache(Api(Credentials(None, None)), safe_to_evict)  # the API is never called
        self._mirrors: dict[str, AnyMirror] = {
            "Node": cache.nodes,
            "Pod": cache.pods,
            "PodDisruptionBudget": cache.budgets,
            "PersistentVolumeClaim": cache.claims,
            "PersistentVolume": cache.volumes,
            "Namespace": cache.namespaces,
            "NodeResourceTopology": cache.topologies,
        }
        self.kinds: Counter[str] = Counter()
        self.ignored: Counter[str] = Counter()
        self.latest = 0.0  # the latest creation time of any object

    def add(self, text: str, origin: str) -> None:
        try:
            found = sum(self._take(document, "") for document in _documents(text))
        except (msgspec.DecodeError, ApiError, ValueError, TypeError) as error:
            several = "; save each kubectl command to a file of its own" if "trailing characters" in str(error) else ""
            raise ConfigError(f"{origin}: is not the output of `{EXPORT}`: {error}{several}") from None
        except yaml.MarkedYAMLError as error:
            # The parser's excerpt is left out, because it could contain a secret.
            line = error.problem_mark.line + 1 if error.problem_mark else "?"
            raise ConfigError(f"{origin}: line {line}: not valid YAML: {error.problem}; save `{EXPORT}`") from None
        except (yaml.YAMLError, RecursionError):
            raise ConfigError(f"{origin}: is neither JSON nor YAML that can be read; save `{EXPORT}`") from None
        if not found:
            raise ConfigError(f"{origin}: holds no Kubernetes objects; save `{EXPORT}`")

    def cluster(self) -> Cluster:
        return self._cache.cluster(())

    def pods_on_missing_nodes(self) -> int:
        """Counts the pods that are bound to a node that is in none of the files."""
        nodes = self._cache.nodes.items
        return sum(bool(pod.node) and pod.node not in nodes for pod in self._cache.pods.items.values())

    def _take(self, data: bytes | msgspec.Raw, listed_kind: str) -> bool:
        document = msgspec.json.decode(data, type=_Document)
        kind = document.kind or listed_kind
        if kind.endswith("List"):
            for item in document.items or ():
                self._take(item, kind.removesuffix("List"))
        elif mirror := self._mirrors.get(kind):
            raw = msgspec.json.decode(data, type=mirror.kind)
            if not raw.metadata.name:
                raise ValueError(f"a {kind} has no name")
            mirror.update(raw, deleted=False)
            mirror.version = "saved"
            self.kinds[kind] += 1
            created = raw.metadata.creation_timestamp
            self.latest = max(self.latest, created.timestamp() if created else 0)
        else:
            self.ignored[kind or "no kind"] += 1
        return bool(kind)


def _documents(text: str) -> Iterator[bytes]:
    if text.lstrip().startswith("{"):
        yield text.encode()
        return
    depth = 0
    for event in yaml.parse(text, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {_MAX_DEPTH}")
        if isinstance(event, yaml.AliasEvent):
            raise ValueError("it has a YAML alias, which kubectl never writes")
    for document in yaml.load_all(text, _LOADER):
        if isinstance(document, dict):
            yield msgspec.json.encode(document)
