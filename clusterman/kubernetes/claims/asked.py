"""What one pod's claims add up to."""

import functools

from msgspec import Struct, structs

from clusterman.core.devices import Alternatives
from clusterman.core.pods import Claims, Needs, Pod, Role, SharedVolume
from clusterman.core.resources import add_to, as_requests
from clusterman.core.selectors import NodeAffinity


class Asked(Struct):
    requests: list[tuple[str, int]] = []
    shared_volumes: list[SharedVolume] = []
    devices: list[Alternatives] = []
    device_affinities: list[NodeAffinity] = []
    problem: str | None = None  # why no node can take the pod
    unmodelled: str | None = None  # why we cannot tell whether it could run elsewhere

    def applied_to(self, pod: Pod, *, waiting: bool) -> Pod:
        claims = None
        if self.problem or self.shared_volumes or self.devices or self.device_affinities:
            parts = tuple(sorted(self.shared_volumes)), tuple(self.devices), tuple(self.device_affinities)
            claims = Claims(self.problem, *parts, waiting=waiting)
        protection = pod.protection
        if self.unmodelled and not (protection or waiting or pod.role is Role.DAEMON):
            protection = f"{self.unmodelled}, so it may not be able to run on another node"
        return structs.replace(pod, needs=_needs(pod.needs, tuple(self.requests), claims), protection=protection)


@functools.lru_cache(maxsize=4096)
def _needs(needs: Needs, requests: tuple[tuple[str, int], ...], claims: Claims | None) -> Needs:
    total = dict(needs.requests)
    add_to(total, requests)
    return structs.replace(needs, requests=as_requests(total), claims=claims)
