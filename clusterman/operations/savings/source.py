"""Reads the cluster, from kubectl's output or from its API server."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct, structs

from clusterman.core.nodes import Cluster
from clusterman.core.policy import DrainPolicy
from clusterman.core.protection import protection_by_pods
from clusterman.core.wording import count, some
from clusterman.errors import ConfigError
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.documents import EXPORT, json_documents
from clusterman.kubernetes.markers import SAFE_TO_EVICT
from clusterman.kubernetes.saved import SavedCluster
from clusterman.kubernetes.scheduler import KubernetesScheduler
from clusterman.planner.pool.disruption_budgets import BudgetIndex
from clusterman.traces.files import read_bytes


class Source(Struct, frozen=True):
    cluster: Cluster
    now: float
    warnings: tuple[str, ...] = ()  # why the saving may look larger than it is
    assumptions: tuple[str, ...] = ()


def saved_cluster(paths: Sequence[Path]) -> Source:
    saved = SavedCluster(SAFE_TO_EVICT)
    for path in paths:
        saved.add(json_documents(read_bytes(Path("/dev/stdin") if str(path) == "-" else path), str(path)), str(path))
    if not saved.kinds["Node"]:
        raise ConfigError(f"the files hold no Node; save `{EXPORT}`")
    cluster = saved.cluster()
    if not any(node.pods for node in cluster.nodes):
        raise ConfigError(f"the files hold no pods of these nodes, so they only look idle; save `{EXPORT}`")
    assumptions = list(saved.claim_gaps())
    if not saved.kinds["PodDisruptionBudget"]:
        assumptions.append("there are no disruption budgets, since the files hold none")
    return Source(cluster, saved.latest, tuple(_gaps(cluster, saved.pods_on_missing_nodes())), tuple(assumptions))


def live_cluster(kubeconfig: Path | None, context: str | None, now: float) -> Source:
    """It only lists objects."""
    try:
        cluster = KubernetesScheduler(Api(Credentials(kubeconfig, context))).cluster()
    except ConfigError as error:
        # The error's own hint names a key of the service file, which this command does not read.
        cause = str(error).rpartition("; ")[0] or error
        raise ConfigError(f"{cause}; check --kubeconfig and --context, or save `{EXPORT}` and pass --from") from None
    return Source(cluster, now, tuple(f"the saving may be too high: {doubt}" for doubt in cluster.doubts))


def inherited_protections(cluster: Cluster) -> Iterator[str]:
    """`init` turns these on for Cluster Autoscaler's users. A dump does not show which of them its flags turn off."""
    if not any("cluster-autoscaler" in pod.name for node in cluster.nodes for pod in node.load.tasks):
        return
    covering, free = BudgetIndex(cluster.budgets).covering, [n for n in cluster.nodes if not n.load.protection]
    keys = (key for key in DrainPolicy.__struct_fields__ if key.startswith("skip_nodes_with_"))
    policies = {key: structs.replace(DrainPolicy(), **{key: True}) for key in keys}
    kept = {key: sum(bool(protection_by_pods(n, policy, covering)) for n in free) for key, policy in policies.items()}
    if listed := [f"{count(nodes, 'node')} by draining.{key}" for key, nodes in kept.items() if nodes]:
        yield f"the saving assumes that Cluster Autoscaler's protections are off. They would keep {', '.join(listed)}"


def _gaps(cluster: Cluster, on_missing_nodes: int) -> Iterator[str]:
    pods = [pod for node in cluster.nodes for pod in node.pods]
    if len(namespaces := {pod.namespace for pod in pods}) == 1:
        yield (
            f"the files hold pods of namespace {some(sorted(namespaces))} only. "
            "If there are others, the saving is too high; pass kubectl --all-namespaces"
        )
    if on_missing_nodes:
        yield f"left out {count(on_missing_nodes, 'pod')} on nodes that the files do not hold"
    if cluster.volumes is None and any(pod.claims for pod in pods):
        yield "the files hold no pvc and pv, so pods with volumes may change zone, and the saving may be too high"
