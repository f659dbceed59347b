"""What volumes and devices add to the daemon's cache: 1,000 nodes, on which one pod in five has a claim."""

import sys
import time

import msgspec

from benchmarks.measuring import row
from benchmarks.memory import resident_megabytes
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.cache import ClusterCache
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.markers import SAFE_TO_EVICT
from tests.support import claims
from tests.support.saved_pool import SavedPool

NODES, PODS_PER_NODE, VOLUMES_PER_NODE, GPUS = 1000, 30, 5, 8
MOST_SECONDS, MOST_MEGABYTES = 0.1, 30


def objects_of(number, with_claims):
    """One node. Every fourth has GPUs, of which half are claimed."""
    pool, node = SavedPool(), f"a-{number}"
    pool.node(node)
    gpus = GPUS * (with_claims and number % 4 == 0)
    if with_claims:
        pool.add(claims.csi_node(node, {claims.EBS: 25}))
    if gpus:
        pool.add(claims.resource_slice(node, [claims.device(f"{number}-{n}") for n in range(gpus)]))
    for n in range(PODS_PER_NODE):
        name, spec = f"p-{number}-{n}", {}
        if with_claims and n < VOLUMES_PER_NODE:
            pool.add(claims.volume(name, zone="x"), claims.claim(name, name), claims.attachment(name, node))
            spec = {"volumes": claims.mounts(name)}
        elif (gpu := n - VOLUMES_PER_NODE) < gpus // 2 and gpus:
            pool.add(claims.device_claim(name, node=node, devices=[f"{number}-{gpu}"]))
            spec = {"resourceClaims": claims.uses(name)}
        pool.pod(name, node, **spec)
    return pool.objects


def receive(cache, objects, *, deleted=False):
    mirrors = {"Node": cache.nodes, "Pod": cache.pods, **cache.claims.by_kind}
    for manifest in objects:
        mirror = mirrors[manifest["kind"]]
        mirror.update(msgspec.json.decode(msgspec.json.encode(manifest), type=mirror.kind), deleted=deleted)
        mirror.version = "1"


def measure(cache, with_claims):
    """The cache's size, and the CPU time to bring the cluster up to date after a node with GPUs joins or leaves."""
    before = resident_megabytes()
    receive(cache, [claims.storage_class(), claims.device_class()])
    for number in range(NODES):
        receive(cache, objects_of(number, with_claims))
    cache.cluster(0)
    megabytes = resident_megabytes() - before
    seconds = []
    for turn in range(4):
        receive(cache, objects_of(NODES, with_claims), deleted=turn % 2 == 1)
        began = time.process_time()
        cluster = cache.cluster(0)
        seconds.append(time.process_time() - began)
        assert len(cluster.nodes) == NODES + 1 - turn % 2
    assert any(node.taken_devices for node in cluster.nodes) == with_claims
    return megabytes, min(seconds)


def main():
    # Both stay alive, so that the second does not reuse the memory of the first.
    caches = [ClusterCache(Api(Credentials(None, None)), SAFE_TO_EVICT) for _ in range(2)]
    (plain, plain_seconds), (megabytes, seconds) = measure(caches[0], False), measure(caches[1], True)
    row("baseline: no pod has a claim", f"{plain:.0f} MB, {plain_seconds:.3f} CPU s")
    added = megabytes - plain
    small = row("memory that the claims add", f"{added:.0f} MB", f"{MOST_MEGABYTES} MB", added <= MOST_MEGABYTES)
    quick = row("an update after a change", f"{seconds:.3f} CPU s", f"{MOST_SECONDS} CPU s", seconds <= MOST_SECONDS)
    return small and quick


if __name__ == "__main__":
    sys.exit(not main())
