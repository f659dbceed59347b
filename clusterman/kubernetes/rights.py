"""The RBAC permissions that the daemon needs, and a check of them against the API server."""

from collections.abc import Iterable, Iterator

import msgspec

from clusterman.kubernetes.api import Api


class Right(msgspec.Struct, frozen=True):
    verb: str
    resource: str
    group: str = ""
    subresource: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}" + (f"/{self.subresource}" if self.subresource else "")


def to_observe() -> Iterator[Right]:
    for verb in ("list", "watch"):
        for resource in ("nodes", "pods", "namespaces", "persistentvolumes", "persistentvolumeclaims"):
            yield Right(verb, resource)
        yield Right(verb, "poddisruptionbudgets", "policy")


def to_fit_claims() -> Iterator[Right]:
    """Without these, volumes and devices are checked less closely."""
    for verb in ("list", "watch"):
        for resource in ("storageclasses", "csinodes", "csidrivers", "volumeattachments"):
            yield Right(verb, resource, "storage.k8s.io")
        for resource in ("resourceclaims", "resourceslices", "deviceclasses"):
            yield Right(verb, resource, "resource.k8s.io")


def to_act() -> Iterator[Right]:
    yield from (Right("get", "nodes"), Right("patch", "nodes"))
    yield from (Right("create", "pods", subresource="eviction"), Right("create", "events"))


def to_find_load_balancers() -> Iterator[Right]:
    """Without these, every drain waits for load balancers."""
    yield from (Right("list", "services"), Right("list", "ingresses", "networking.k8s.io"))
    yield Right("list", "targetgroupbindings", "elbv2.k8s.aws")


def to_share_state(namespace: str, name: str) -> Iterator[Right]:
    yield from (Right(verb, "configmaps", namespace=namespace, name=name) for verb in ("get", "patch"))
    yield from to_lead(namespace, name)


def to_lead(namespace: str, name: str) -> Iterator[Right]:
    yield from (
        Right(verb, "leases", "coordination.k8s.io", namespace=namespace, name=name) for verb in ("get", "update")
    )


def lacking(api: Api, rights: Iterable[Right]) -> list[Right]:
    def allowed(right: Right) -> bool:
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        reply = msgspec.json.decode(api.send("POST", path, {"spec": {"resourceAttributes": right}}))
        return bool(reply.get("status", {}).get("allowed"))

    return [right for right in rights if not allowed(right)]
