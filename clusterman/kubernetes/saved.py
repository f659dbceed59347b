"""Reads a cluster from the output of `kubectl get -o json` or `-o yaml`."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from clusterman.core.nodes import Cluster
from clusterman.errors import ConfigError
from clusterman.kubernetes.api import Api, ApiError
from clusterman.kubernetes.cache import ClusterCache
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.documents import EXPORT, EXPORT_DEVICES, SEPARATE_FILES
from clusterman.kubernetes.mirror import AnyMirror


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
            **cache.claims.by_kind,
            "Namespace": cache.namespaces,
            "NodeResourceTopology": cache.topologies,
        }
        self.kinds: Counter[str] = Counter()
        self.ignored: Counter[str] = Counter()
        self.latest = 0.0  # the latest creation time of any object

    def add(self, documents: Sequence[bytes], origin: str) -> None:
        """Takes what `json_documents` returns."""
        try:
            found = sum(self._take(document, "") for document in documents)
        except (msgspec.DecodeError, ApiError, ValueError, TypeError) as error:
            several = f"; {SEPARATE_FILES}" if "trailing characters" in str(error) else ""
            raise ConfigError(f"{origin}: is not the output of `{EXPORT}`: {error}{several}") from None
        except RecursionError:
            raise ConfigError(f"{origin}: is nested too deeply; save `{EXPORT}`") from None
        if not found:
            raise ConfigError(f"{origin}: holds no Kubernetes objects; save `{EXPORT}`")

    def cluster(self) -> Cluster:
        return self._cache.cluster(self.latest)

    def claim_gaps(self) -> Iterator[str]:
        """What must be assumed about volumes and devices, because the files lack some kinds."""
        claims, kinds = self._cache.claims, self.kinds
        if claims.with_volumes and kinds["PersistentVolumeClaim"]:
            if not kinds["CSINode"]:
                yield "a node can attach any number of volumes, since the files hold no csinodes"
            if not kinds["StorageClass"] and not all(claim.bound for claim in claims.claims.items.values()):
                yield "unbound claims can get a volume in any zone, since the files hold no storageclasses"
        if claims.with_devices and not (kinds["ResourceClaim"] and kinds["ResourceSlice"] and kinds["DeviceClass"]):
            yield f"a pod that claims devices cannot move; to check that, add a file from `{EXPORT_DEVICES}`"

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
        elif meant := next((known for known in self._mirrors if known.lower() == _letters(kind)), None):
            # Ignoring it would leave a node or a pod out of the plan.
            raise ValueError(f"an object has the kind {kind!r:.40}; write {meant}")
        else:
            self.ignored[kind or "no kind"] += 1
        return bool(kind)


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKC", text))).lower()
