"""What device claims do to growth and removal. acceptance/test_oracle_claims.py compares single placements."""

import pytest

from clusterman.core.memory import Memory
from clusterman.core.stored import pack, unpack
from clusterman.planner.inputs import Inputs
from tests.support.builders import GPU, removed
from tests.support.claims import *
from tests.support.saved_pool import SavedPool, growth, why_kept, why_pending

ATTRIBUTES = f"device.attributes['{GPU_DRIVER}']"
A100 = f"{ATTRIBUTES}.productName == 'A100'"


def gpu_node(pool, name, *products, **fields):
    pool.node(name)
    pool.add(resource_slice(name, [device(f"gpu-{n}", product, **fields) for n, product in enumerate(products)]))


def running(pool, name, node, *requests, gpu=0, **fields):
    pool.add(device_claim(name, *requests, node=node, devices=[f"gpu-{gpu}"], **fields))
    pod = pool.pod(name, node, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}])
    pod["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": name}]
    return pod


def waiting(pool, count, *requests):
    for n in range(count):
        pool.add(device_claim(f"new-{n}", *requests)).pod(f"new-{n}", resourceClaims=uses(f"new-{n}"))
    return pool


def two_nodes(other, *requests, **fields):
    """Only gpu-0 could go, and its pod would move to a node with the `other` devices."""
    pool = SavedPool(device_class())
    gpu_node(pool, "gpu-0", "A100")
    gpu_node(pool, "other-0", *other)
    pool.pod("pinned", "other-0", controller=None)
    running(pool, "train", "gpu-0", *requests, **fields)
    return pool


def full_groups(prices=False):
    pool = SavedPool(device_class())
    for name, price in (("cpu", 0.1), ("t4", 0.5), ("a100", 3.0)):
        pool.group(name, price=price if prices else None)
    pool.node("cpu-0")
    pool.pod("web", "cpu-0", controller=None)
    for node, product in (("t4-0", "T4"), ("a100-0", "A100")):
        gpu_node(pool, node, product, product)
        for gpu in range(2):
            running(pool, f"{node}-{gpu}", node, gpu=gpu)
    return pool


def test_the_only_node_with_a_claimed_device_is_kept():
    record = two_nodes([]).plan()
    assert removed(record) == []
    assert "claims 1 device of class gpu.nvidia.com" in why_kept(record, "gpu-0")


@pytest.mark.parametrize(("other", "gone"), [(["T4", "A100"], ["gpu-0"]), (["T4"], [])])
def test_a_pod_moves_only_to_a_device_that_its_selector_matches(other, gone):
    assert removed(two_nodes(other, asking(A100)).plan()) == gone


def test_a_pod_does_not_move_to_a_device_that_is_taken():
    pool = two_nodes(["T4", "A100"], asking(A100))
    running(pool, "neighbour", "other-0", gpu=1)
    assert removed(pool.plan()) == []


def test_a_pod_does_not_move_to_a_tainted_device():
    pool = two_nodes([])
    pool.add(resource_slice("other-0", [device("gpu-0", taints=[{"key": "hot", "effect": "NoSchedule"}])]))
    assert removed(pool.plan()) == []


def test_two_pods_do_not_count_on_the_same_device():
    pool = two_nodes(["T4", "A100"], asking(A100))
    gpu_node(pool, "gpu-1", "A100")
    running(pool, "second", "gpu-1", asking(A100))
    assert len(removed(pool.plan())) == 1


@pytest.mark.parametrize(
    ("request_", "fields", "cause"),
    [
        (asking("[1].exists(n, n > 0)"), {}, "CEL selector that clusterman cannot evaluate"),
        (asking(f"{ATTRIBUTES}.absent"), {}, "CEL selector that fails"),
        (asking(tolerations=[{"operator": "Exists"}]), {}, "with tolerations"),
        (asking(), {"constraints": [{"distinctAttribute": "a/b"}]}, "other than matchAttribute"),
        (asking(count=None), {"constraints": [{"matchAttribute": f"{GPU_DRIVER}/numa"}]}, "under a constraint"),
        ([asking(A100), asking(count=None)], {}, "as an alternative"),
    ],
)
def test_a_claim_that_is_not_modelled_keeps_its_node(request_, fields, cause):
    assert cause in why_kept(two_nodes(["A100"], request_, **fields).plan(), "gpu-0")


@pytest.mark.parametrize(
    ("published", "cause"),
    [
        (resource_slice("other-0", [device("part", consumesCounters=[{"counterSet": "gpu"}])]), "partitioned"),
        (resource_slice("rack", [device("far")], allNodes=True), "not part of one node"),
    ],
)
def test_a_device_that_is_not_modelled_keeps_the_node_of_a_pod_that_could_get_it(published, cause):
    assert cause in why_kept(two_nodes(["A100"]).add(published).plan(), "gpu-0")


@pytest.mark.parametrize("kind", ["ResourceClaim", "ResourceSlice", "DeviceClass"])
def test_a_pod_whose_claims_were_not_read_keeps_its_node(kind):
    pool = two_nodes(["A100"])
    pool.drop(kind)
    assert "were not read" in why_kept(pool.plan(), "gpu-0")
    assert "kubectl get resourceclaims" in next(pool.saved().claim_gaps())


def test_pods_that_share_a_claim_keep_their_node():
    pool = two_nodes(["A100", "A100"])
    pool.pod("second", "gpu-0", resourceClaims=uses("train"))
    assert "shares ResourceClaim train" in why_kept(pool.plan(), "gpu-0")


def test_a_daemon_sets_claim_keeps_no_node():
    pool = two_nodes(["A100"]).add(device_claim("monitor", asking("[1].exists(n, n > 0)", adminAccess=True)))
    pool.pod("monitor", "gpu-0", controller="DaemonSet", resourceClaims=uses("monitor"))
    assert removed(pool.plan()) == ["gpu-0"]


def test_the_replacement_of_a_terminating_pod_is_not_tied_to_the_old_node():
    pool = two_nodes(["A100"])
    pool.objects[-1]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    pool.pod("replacement", resourceClaims=uses("train"))
    assert pool.plan().pending[0].groups == ("other",)


@pytest.mark.parametrize("prices", [False, True])
def test_waiting_claims_buy_nodes_that_have_the_device(prices):
    assert growth(waiting(full_groups(prices), 5, asking(A100)).plan()) == {"a100": 3}


def test_a_claim_for_any_gpu_buys_the_cheapest():
    assert growth(waiting(full_groups(prices=True), 2).plan()) == {"t4": 1}


def test_a_pod_without_claims_does_not_buy_a_gpu_node():
    pool = full_groups()
    pool.pod("large", cpu="4")
    assert list(growth(pool.plan())) == ["cpu"]


def test_a_selector_that_cannot_be_evaluated_does_not_stop_growth():
    assert growth(waiting(full_groups(), 1, asking(A100, "[1].exists(n, n > 0)")).plan()) == {"a100": 1}


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (asking(count=3), "claims 3 devices of class gpu.nvidia.com"),
        (asking(f"{ATTRIBUTES}.uuid == 'GPU-gpu-0'"), "no such devices"),
        (asking(kind="absent"), "device class absent, which is missing"),
    ],
)
def test_a_claim_that_no_new_node_can_meet_buys_nothing(request_, cause):
    record = waiting(full_groups(), 1, request_).plan()
    assert growth(record) == {}
    assert cause in why_pending(record)


@pytest.mark.parametrize(("reaches", "grows"), [("elsewhere", {"a100": 1}), ("cpu-0", {})])
def test_a_device_outside_the_nodes_helps_only_those_that_can_reach_it(reaches, grows):
    far = resource_slice("rack", [device("far")], nodeSelector=node_selector("kubernetes.io/hostname", reaches))
    assert growth(waiting(full_groups().add(far), 1, asking(A100)).plan()) == grows


def test_pods_that_share_a_waiting_claim_buy_one_node():
    pool = full_groups().add(device_claim("shared", asking(A100)))
    for name in "abc":
        pool.pod(name, cpu="1", resourceClaims=uses("shared"))
    assert growth(pool.plan()) == {"a100": 1}


def emptied():
    pool = full_groups()
    pool.plan()
    pool.memory = unpack(pack(pool.memory), Memory)
    pool.drop("Node", "Pod", "ResourceSlice", "ResourceClaim")
    return pool


def test_an_empty_groups_devices_are_remembered():
    assert growth(waiting(emptied(), 3, asking(A100)).plan()) == {"a100": 2}


@pytest.mark.parametrize("seen_before", [False, True])
def test_a_new_node_is_given_time_to_publish_its_devices(seen_before):
    pool = emptied() if seen_before else SavedPool(device_class()).group("a100", resources={GPU: 2})
    pool.node("a100-1")
    waiting(pool, 2, asking(A100))
    records = [pool.plan(launched=pool.now - 100) for _ in range(2)]
    assert [record.pending[0].reason.code for record in records] == ["pod_awaits_node"] * 2
    assert [growth(record) for record in records] == [{}, {}]


def test_a_group_that_has_had_no_node_is_tried_if_its_type_has_gpus():
    pool = SavedPool(device_class()).group("cpu").group("gpu", resources={GPU: 2})
    assert growth(waiting(pool, 3, asking(A100)).plan()) == {"gpu": 2}


def test_a_snapshot_keeps_what_claims_ask_for():
    inputs = waiting(full_groups(), 5, asking(A100)).inputs()
    assert Inputs.decode(inputs.encode()).snapshot.cluster == inputs.snapshot.cluster
