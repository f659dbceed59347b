"""A group's next node follows what the group would launch now."""

import pytest
from msgspec import structs

from clusterman.core.groups import InstanceType
from clusterman.core.pods import Needs
from clusterman.core.selectors import ZONE_ID_LABEL, NodeTerm, Taint, selector_of
from tests.support.builders import (
    ZONE,
    Asks,
    add_pending,
    deploy,
    desired,
    message,
    minutes,
    nodes,
    plan,
    pool,
    run_on,
    size,
    targets,
)

LARGE = InstanceType("m5.4xlarge", resources=size(16, 64_000))


def full(count, **group):
    world = pool(count, **group)
    run_on(world, nodes(world), 2.8)
    return world


def describe_as(world, **fields):
    group = world.cloud.by_id["a"]
    usual, group._description = group._describe, None
    group._describe = lambda: structs.replace(usual(), **fields)


def selecting(labels):
    return Needs(node_selector=selector_of(labels))


@pytest.mark.parametrize("key", ["node.cilium.io/agent-not-ready", "example.com/setup"])
def test_a_startup_taint_in_the_tags_does_not_stop_growth_from_zero(key):
    world = pool(0, taints=(Taint(key, "true"),))
    add_pending(world)
    assert targets(plan(world, startup_taints=("example.com/setup",))) == [1]


@pytest.mark.parametrize("key", ["NodeWithImpairedVolumes", "eks.amazonaws.com/nodegroup"])
def test_a_taint_that_aws_puts_on_a_node_does_not_belong_to_the_next(key):
    world = full(1)
    world.cluster.change(nodes(world)[0], taints=(Taint(key, "true"),))
    add_pending(world, 0.1)
    assert targets(plan(world)) == [2]


def test_a_larger_type_in_the_template_gets_one_node_for_a_large_pod():
    world = full(3)
    group = world.cloud.by_id["a"]
    group.instance_type, group.allocatable = LARGE.name, LARGE.resources
    workload = deploy(world, "large", 10, 1)
    minutes(world, 4)
    assert world.cloud.launches == 1
    assert world.cluster.node_of(workload.pods[0])


def test_a_smaller_type_in_the_template_is_not_bought_for_a_pod_that_only_the_old_one_held():
    world = full(3)
    group = world.cloud.by_id["a"]
    group.instance_type, group.allocatable = "m5.large", size(2, 8000)
    add_pending(world, 3)
    assert targets(plan(world)) == [3]


@pytest.mark.parametrize(("cpus", "launches"), [(16, 2), (2, 16)])
def test_growth_for_the_setpoint_counts_in_the_new_type_and_old_nodes_at_their_own_size(cpus, launches):
    world = pool(3)
    group = world.cloud.by_id["a"]
    group.instance_type, group.allocatable = "new", size(cpus)
    records = minutes(world, 6, Asks(cpus=44), setpoint=1)
    assert [targets(record) for record in records] == [[3 + launches]] * 6


def test_a_listed_type_that_is_not_running_is_tried_but_not_for_ever():
    world = full(3)
    describe_as(world, types=(*world.cloud.group("a").types, LARGE))
    add_pending(world, 10)
    assert targets(plan(world)) == [4]
    minutes(world, 60)
    assert world.cloud.launches <= 3


@pytest.mark.parametrize("running", [0, 1])
@pytest.mark.parametrize(("zone_id", "grows"), [("az2", True), ("az3", False)])
def test_each_zone_has_its_own_id(running, zone_id, grows):
    world = full(running, zones=("x", "y"))
    for node in world.cluster.nodes.values():
        world.cluster.change(node.name, labels={**node.labels, ZONE_ID_LABEL: "az1"})
    describe_as(world, zone_ids={"x": "az1", "y": "az2"})
    add_pending(world, 0.1, needs=selecting({ZONE_ID_LABEL: zone_id}))
    assert (targets(plan(world))[0] > running) is grows


@pytest.mark.parametrize(("drift", "target"), [("a new image", 2), (None, 1)])
def test_a_node_that_has_drifted_does_not_give_its_image_to_the_next(drift, target):
    world = full(1)
    world.cloud.change(*world.cloud.by_id["a"].instances, drift=drift)
    describe_as(world, cloud_labels={"image": "new"})
    add_pending(world, 0.1, needs=selecting({"image": "new"}))
    assert targets(plan(world)) == [target]


def test_a_pod_that_no_group_admits_is_named_with_the_cause():
    world = pool(0)
    (pod,) = add_pending(world, needs=selecting({"team": "ml"}))
    text = message(plan(world), "pod_not_admitted")
    assert pod.key in text
    assert "team=ml" in text


@pytest.mark.parametrize(("fuller", "launches"), [(3, 3), (6, 6), (20, 0)])
def test_a_pod_whose_volume_is_in_the_fuller_zone_gets_the_launches_that_reach_it(fuller, launches):
    world = full(fuller, zones=("x",))
    group = world.cloud.by_id["a"]
    group.zones, group.desired = ("x", "y"), fuller + 1
    world.sleep(1000)
    run_on(world, nodes(world)[-1:], 2.8)
    world.cluster.volumes["default/data"] = ((NodeTerm(selector_of({ZONE: "x"})),),)
    deploy(world, "db", 2, 1, claims=("data",))
    minutes(world, 1)
    assert desired(world) == [fuller + 1 + launches]
    minutes(world, 1)
    minutes(world, 2)
    assert bool(world.cluster.pending) is not bool(launches)
