"""What volumes do to growth and removal. acceptance/test_oracle_claims.py compares single placements."""

import pytest

from tests.support.builders import removed
from tests.support.claims import *
from tests.support.saved_pool import SavedPool, growth, why_kept, why_pending

REGION = "topology.kubernetes.io/region"


def with_volume(pool, name, node="", **fields):
    pool.add(volume(name, **fields), claim(name, name))
    return pool.pod(name, node, volumes=mounts(name))


def nodes_with_slots(limit, *volumes):
    pool = SavedPool(storage_class())
    for number, count in enumerate(volumes):
        pool.node(node := f"a-{number}")
        pool.add(csi_node(node, {EBS: limit}))
        for n in range(count):
            with_volume(pool, f"db-{number}-{n}", node)
    return pool


def three_zones(*objects):
    return SavedPool(*objects).group("x", "x").group("y", "y").group("z", "z")


def test_nodes_at_their_attach_limit_are_kept():
    record = nodes_with_slots(2, 2, 2).plan()
    assert removed(record) == []
    assert "needs 1 attach slot of ebs.csi.aws.com, with only 0" in why_kept(record, "a-0")


@pytest.mark.parametrize("limit", [4, None])
def test_a_node_goes_if_another_has_the_slots(limit):
    assert len(removed(nodes_with_slots(limit, 2, 2).plan())) == 1


def test_two_nodes_do_not_count_on_the_same_free_slot():
    assert len(removed(nodes_with_slots(2, 1, 1, 1).plan())) == 1


def test_a_volume_that_a_pod_left_behind_holds_its_slot():
    pool = nodes_with_slots(2, 1, 1).add(volume("old"), attachment("old", "a-0"), attachment("db-1-0", "a-1"))
    assert removed(pool.plan()) == ["a-0"]


@pytest.mark.parametrize("prices", [False, True])
@pytest.mark.parametrize("bound", [False, True])
def test_pods_that_wait_for_slots_get_enough_nodes(bound, prices):
    pool = nodes_with_slots(2, 2)
    if prices:
        pool.group("a", price=0.1).group("dear", price=9.0)
    for n in range(5):
        if bound:
            with_volume(pool, f"new-{n}")
        else:
            pool.add(claim(f"new-{n}")).pod(f"new-{n}", volumes=mounts(f"new-{n}"))
    assert growth(pool.plan()) == {"a": 3}


def test_the_limit_is_remembered_when_the_group_is_empty():
    pool = nodes_with_slots(2, 2)
    pool.plan()
    pool.drop("Node", "CSINode", "Pod")
    for n in range(4):
        with_volume(pool, f"new-{n}")
    assert growth(pool.plan()) == {"a": 2}


@pytest.mark.parametrize("prices", [False, True])
def test_a_group_whose_limit_is_unknown_gets_one_node(prices):
    pool = SavedPool().group("a", price=0.1 if prices else None).group("b", price=0.2 if prices else None)
    for n in range(4):
        with_volume(pool, f"new-{n}")
    assert growth(pool.plan()) == {"a": 1}


def test_a_shared_volume_takes_one_slot_of_a_node():
    pool = nodes_with_slots(1, 0, 0).add(volume("shared"), claim("shared", "shared", mode="ReadWriteMany"))
    for n in range(6):
        pool.pod(f"web-{n}", f"a-{n % 2}", volumes=mounts("shared"))
    assert len(removed(pool.plan())) == 1


def test_a_shared_volume_needs_a_slot_where_it_is_not_attached():
    pool = nodes_with_slots(1, 0, 1).add(volume("shared"), claim("shared", "shared", mode="ReadWriteMany"))
    for n in range(2):
        pool.pod(f"web-{n}", "a-0", volumes=mounts("shared"))
    assert removed(pool.plan()) == []


def test_without_csinodes_there_is_no_limit_and_the_plan_says_so():
    pool = nodes_with_slots(2, 2, 2)
    pool.drop("CSINode")
    assert len(removed(pool.plan())) == 1
    assert "hold no csinodes" in next(pool.saved().claim_gaps())


def test_an_unbound_claim_buys_a_node_in_an_allowed_zone():
    pool = three_zones(storage_class(zones="y"), claim("data"))
    pool.pod("db", volumes=mounts("data"))
    assert growth(pool.plan()) == {"y": 1}


def test_an_ephemeral_volume_buys_a_node_in_an_allowed_zone():
    pool = three_zones(storage_class(zones="z"))
    pool.add(claim("job-scratch", pod=pool.pod("job", volumes=[ephemeral()])))
    assert growth(pool.plan()) == {"z": 1}


def running_with_ephemeral(*objects):
    pool = three_zones(*objects, volume("v", zone="x"))
    pool.node("x-0")
    pool.node("y-0")
    pool.pod("pinned", "y-0", controller=None)
    return pool.add(claim("job-scratch", "v", pod=pool.pod("job", "x-0", volumes=[ephemeral()])))


@pytest.mark.parametrize(
    ("classes", "gone"),
    [
        ([storage_class()], ["x-0"]),
        ([storage_class(zones="xz")], []),
        ([storage_class(mode="Immediate")], []),
        ([], []),
    ],
    ids=["anywhere", "other zones", "immediate", "class unread"],
)
def test_an_evicted_pod_gets_a_new_ephemeral_volume_where_its_class_allows(classes, gone):
    assert removed(running_with_ephemeral(*classes).plan()) == gone


@pytest.mark.parametrize(
    "objects",
    [
        [storage_class(provisioner="kubernetes.io/no-provisioner")],
        [storage_class(), csi_driver(EBS, storageCapacity=True)],
    ],
)
def test_an_ephemeral_volume_on_local_disks_keeps_its_node(objects):
    assert "whose free space is not known" in why_kept(running_with_ephemeral(*objects).plan(), "x-0")


def changed(manifest, part, **fields):
    return manifest | {part: manifest[part] | fields}


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([storage_class(mode="Immediate"), claim("data")], "immediate binding"),
        ([claim("data", kind="")], "immediate binding"),
        ([storage_class(), changed(claim("data"), "spec", volumeName="promised")], "immediate binding"),
        ([storage_class("other"), claim("data")], "storage class gp3, which is missing"),
        ([storage_class(), claim("other")], "claim that is missing"),
        ([volume("other"), claim("data", "v")], "whose volume is missing"),
        ([volume("v"), changed(claim("data", "v"), "status", phase="Lost")], "lost its volume"),
        ([changed(claim("data", "v"), "metadata", deletionTimestamp="2026-01-01T00:00:00Z")], "being deleted"),
        ([storage_class(provisioner="kubernetes.io/no-provisioner"), volume("v"), claim("data")], "no free volume"),
        ([storage_class(zones="w"), claim("data")], f"needs {ZONE}=w"),
        ([volume("v", labels={ZONE: "w"}), claim("data", "v")], f"needs {ZONE}=w ("),
    ],
)
def test_a_claim_that_no_node_can_serve_buys_nothing(objects, cause):
    pool = three_zones(*objects)
    pool.pod("db", volumes=mounts("data"))
    record = pool.plan()
    assert growth(record) == {}
    assert cause in why_pending(record)


def test_an_unbound_claim_gets_a_node_if_the_classes_were_not_read():
    pool = three_zones(claim("data"))
    pool.pod("db", volumes=mounts("data"))
    assert sum(growth(pool.plan()).values()) == 1


def exclusive_claim():
    return three_zones(volume("v", zone="y"), claim("data", "v", mode="ReadWriteOncePod"))


def test_a_read_write_once_pod_claim_in_use_buys_nothing():
    pool = exclusive_claim()
    pool.node("y-0")
    pool.pod("first", "y-0", "2", volumes=mounts("data"))
    pool.pod("second", "", "3", volumes=mounts("data"))
    record = pool.plan()
    assert growth(record) == {}
    assert "ReadWriteOncePod claim that goes to pod default/first" in why_pending(record)


def test_of_pods_that_wait_for_one_read_write_once_pod_claim_only_one_gets_a_node():
    pool = exclusive_claim()
    for name in "abc":
        pool.pod(name, "", "2500m", volumes=mounts("data"))
    assert growth(pool.plan()) == {"y": 1}


def test_the_holder_of_a_read_write_once_pod_claim_can_move():
    pool = exclusive_claim()
    pool.node("y-0")
    pool.node("y-1")
    pool.pod("pinned", "y-1", controller=None)
    pool.pod("db", "y-0", volumes=mounts("data"))
    assert removed(pool.plan()) == ["y-0"]


@pytest.mark.parametrize("key", [ZONE, "failure-domain.beta.kubernetes.io/zone"])
def test_a_zone_label_on_a_volume_chooses_the_group(key):
    pool = three_zones()
    with_volume(pool, "db", labels={key: "w__z"})
    assert growth(pool.plan()) == {"z": 1}


@pytest.mark.parametrize(("region", "gone"), [("east", ["a-0"]), ("west", [])])
def test_a_region_label_on_a_volume_limits_where_its_pod_moves(region, gone):
    pool = SavedPool()
    pool.node("a-0", labels={REGION: "east"})
    pool.node("a-1", labels={REGION: region})
    pool.pod("pinned", "a-1", controller=None)
    with_volume(pool, "db", "a-0", labels={REGION: "east"})
    assert removed(pool.plan()) == gone
