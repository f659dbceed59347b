"""Reading the objects behind claims from an API server that may lack them, or may refuse."""

import msgspec
import pytest

from clusterman.kubernetes import api
from clusterman.kubernetes.claims import wire
from clusterman.kubernetes.credentials import Credentials
from clusterman.kubernetes.scheduler import KubernetesScheduler
from clusterman.kubernetes.watching import WatchingScheduler
from tests.support.api_server import listing
from tests.support.claims import *
from tests.support.saved_pool import SavedPool

FOR_VOLUMES = ["storageclasses", "csinodes", "csidrivers", "volumeattachments"]
FOR_DEVICES = ["resourceclaims", "resourceslices", "deviceclasses"]


@pytest.fixture
def objects(server, monkeypatch):
    monkeypatch.setattr(api, "_RETRY_DELAYS_SECONDS", ())
    pool = SavedPool()
    found = {
        "nodes": [pool.node("a-0")],
        "pods": [pool.pod("db", "a-0", volumes=mounts("data"), resourceClaims=uses("gpu"))],
        "persistentvolumeclaims": [claim("data", "v")],
        "persistentvolumes": [volume("v")],
        "storageclasses": [storage_class()],
        "csinodes": [csi_node("a-0", {EBS: 25})],
        "csidrivers": [csi_driver(EBS)],
        "volumeattachments": [attachment("v", "a-0")],
        "resourceclaims": [device_claim("gpu", node="a-0", devices=["gpu-0"])],
        "resourceslices": [resource_slice("a-0", [device("gpu-0"), device("gpu-1")])],
        "deviceclasses": [device_class()],
    }

    def answer(request):
        return request._nothing(request) if "watch" in request.query else listing(*found[request.resource])

    for resource in found:
        server.routes[resource] = answer
    return found


@pytest.fixture
def scheduler(server, objects):
    return KubernetesScheduler(api.Api(Credentials(server.kubeconfig, None)))


def test_slots_and_devices_are_resources_of_the_node(scheduler):
    levels = scheduler.cluster().nodes[0].levels()
    assert levels[f"attachable-volumes/{EBS}"].available == 24
    assert levels[f"devices/{GPU_DRIVER}"].available == 1


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize("watching", [False, True])
def test_missing_rights_or_apis_are_no_doubt_and_only_a_pod_with_devices_keeps_its_node(
    server, objects, status, watching
):
    objects["pods"].append(SavedPool().pod("plain", "a-0", volumes=mounts("data")))
    for resource in FOR_VOLUMES + FOR_DEVICES:
        server.routes[resource] = lambda request: (status, {})
    scheduler = (WatchingScheduler if watching else KubernetesScheduler)(api.Api(Credentials(server.kubeconfig, None)))
    cluster = scheduler.cluster()
    if watching:
        scheduler.close()
    assert cluster.doubts == ()
    assert {pod.name: bool(pod.protection) for pod in cluster.nodes[0].pods} == {"db": True, "plain": False}


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("resource", ["csinodes", "resourceslices"])
def test_a_read_that_stops_working_is_a_doubt_and_the_last_objects_stay(server, scheduler, resource, status):
    before = scheduler.cluster()
    server.routes[resource] = lambda request: (status, {})
    after = scheduler.cluster()
    assert resource in after.doubts[0]
    assert after.nodes[0].allocatable == before.nodes[0].allocatable


def test_without_claims_only_the_slices_are_read(server, scheduler, objects):
    objects["pods"] = [SavedPool().pod("web", "a-0")]
    scheduler.cluster()
    assert {request.resource for request in server.requests} & {*FOR_VOLUMES, *FOR_DEVICES} == {"resourceslices"}


def test_a_node_is_built_again_only_when_something_of_its_own_changes(scheduler, objects):
    (first,) = scheduler.cluster().nodes
    objects["persistentvolumes"].append(volume("unrelated"))
    assert scheduler.cluster().nodes[0] is first
    objects["csinodes"] = [csi_node("a-0", {EBS: 20})]
    assert scheduler.cluster().nodes[0].allocatable[f"attachable-volumes/{EBS}"] == 20


def test_a_claim_that_arrives_after_its_pending_pod_wakes_the_daemon(scheduler, objects):
    objects["pods"].append(SavedPool().pod("job", volumes=[ephemeral()]))
    scheduler.cluster()
    woken = []
    scheduler.cache.on_unschedulable = lambda pod: woken.append(pod.name)
    for name in ("unrelated", "job-scratch"):
        scheduler.cache.claims.claims.receive(msgspec.convert(claim(name), wire.VolumeClaim), deleted=False)
    assert woken == ["job"]
