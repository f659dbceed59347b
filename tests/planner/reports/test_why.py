import pytest

from clusterman import DrainMode, DrainPolicy
from clusterman.core.pods import Needs, Rejection, Role
from clusterman.core.selectors import Taint, selector_of
from clusterman.core.snapshot import Pause
from clusterman.planner.reports.why import explain_node, explain_pod, node_in_plan, pod_in_plan, spellings
from tests.support.builders import *
from tests.support.inspection import inputs_of


def why(world, subject, signal=None, **settings):
    inputs = inputs_of(world, signal, **settings)
    explain = explain_pod if "/" in subject else explain_node
    return explain(inputs.pool_state(), inputs.decision(), subject)


def said(reasons):
    return {reason.code: reason.message for reason in reasons}


def fits(found):
    return {fit.group: (fit.can_hold, fit.growing, fit.message) for fit in found.groups}


def test_a_needed_node_says_what_its_loss_would_do():
    world = pool(3)
    world.cluster.bind(make_pod("small", 1), "node-001")
    world.cluster.bind(make_pod("medium", 3), "node-002")
    world.cluster.bind(make_pod("large", 4), "node-003")
    found = why(world, "node-001")
    assert found.fate == "stays"
    assert said(found.reasons)["not_surplus"] == "the pool's target is 3, so it has no surplus"
    assert said(found.if_removed)["usage"] == "8 of 8 cpus would be requested: 100%, against a setpoint of 70%"
    assert found.moves == {"default/small": "node-002"}
    stuck = why(world, "node-003")
    assert (stuck.moves, "default/large would fit on no other node" in said(stuck.if_removed)["no_room"]) == ({}, True)
    waiting = why(world, "node-003", draining=DrainPolicy(mode=DrainMode.WAIT))
    assert said(waiting.if_removed)["tasks_finish"] == "it would be tainted until its 1 task had finished"


def test_chosen_protected_and_passed_over_nodes():
    world = pool(3)
    world.cluster.bind(make_pod("db", 1, protection="is precious"), "node-001")
    run_on(world, ["node-002"], 3)
    chosen, protected, other = (why(world, name) for name in ("node-003", "node-001", "node-002"))
    assert (chosen.fate, list(said(chosen.if_removed))) == ("removed", ["usage", "idle"])
    assert protected.reasons[0].message == "pod default/db is precious"
    assert said(other.reasons)["not_chosen"] == "the pool shrinks to 2, and other nodes go first"
    assert said(other.if_removed)["usage"].startswith("with the 1 chosen node gone too, 4 of 4 cpus")
    assert why(world, instance_of(world, "node-003")).fate == "removed"


def test_a_surplus_node_that_is_kept_gives_the_plans_reason():
    world = pool(2)
    run_on(world, nodes(world), 0.5)
    (name,) = kept(plan(world, max_tasks_to_kill=0)).keys() & {"node-001"}
    found = why(world, name, max_tasks_to_kill=0)
    assert (found.fate, said(found.reasons)) == ("kept", {"task_budget": "it runs 1 task, and max_tasks_to_kill is 0"})


def test_a_pause_or_a_delay_is_named_as_what_keeps_a_node():
    world = pool(2)
    once(world, Asks(cpus=5.6), scale_down_delay_seconds=600)
    assert "scale_down_delay" in said(why(world, "node-001", scale_down_delay_seconds=600).reasons)
    world.store.set_pause(Pause(world.now(), None, "ann", "failover"))
    assert why(world, "node-001").reasons[0].message == "the pool is paused by ann until it is enabled: failover"


def test_instances_without_nodes_and_nodes_without_instances():
    world = pool(2)
    orphan = instance_of(world, "node-002")
    world.cluster.change("node-002", instance_id="i-elsewhere")
    assert why(world, "node-002").fate == "not_in_pool"
    assert list(said(why(world, orphan, Asks(cpus=5.6)).reasons)) == ["orphan_grace"]
    assert why(world, "node-009") is None
    once(world, Asks(cpus=9))
    booting = list(world.cloud.by_id["a"].instances)[-1]
    assert "booting" in said(why(world, booting, Asks(cpus=9)).reasons)


def test_an_interrupted_node_is_not_said_to_stay():
    world = pool(2)
    run_on(world, nodes(world), protection="is precious")
    world.cluster.condemn("node-001", world.now())
    found = why(world, "node-001")
    assert found.fate == "interrupted"
    assert "has sent a notice" in found.summary


def test_only_ec2s_domain_may_be_left_off():
    assert spellings("ip-10-0-0-1.ec2.internal", "i-1") == {"ip-10-0-0-1.ec2.internal", "ip-10-0-0-1", "i-1"}
    assert spellings("10.0.0.1", "i-1") == {"10.0.0.1", "i-1"}


def test_a_pending_pod_names_the_group_that_grows_for_it_and_the_constraint_in_the_others():
    world = pool(1)
    world.add_group("big", 1, allocatable=size(16))
    world.add_group("gpu", 1, allocatable=size(16), taints=(Taint("gpu"),))
    run_on(world, nodes(world, "big"), 15)
    (pod,) = add_pending(world, 12)
    found = why(world, pod.key, Asks(cpus=25))
    assert (found.fate, fits(found)["big"]) == ("pod_needs_node", (True, True, "grows from 1 to 2 for it"))
    assert fits(found)["a"] == (False, False, "it needs 12 cpu, with only 4 cpu free")
    assert (fits(found)["gpu"][:2], "taint gpu" in fits(found)["gpu"][2]) == ((False, False), True)
    once(world, Asks(cpus=25))
    assert fits(why(world, pod.key, Asks(cpus=25)))["big"] == (True, True, "has a node on its way for it")


@pytest.mark.parametrize(("settings", "code"), [({"max_capacity": 1}, "max_capacity"), ({}, "paused")])
def test_a_pod_that_a_limit_holds_back_names_the_limit(settings, code):
    world = pool(1)
    run_on(world, nodes(world), 3)
    (pod,) = add_pending(world, 3)
    world.store.set_pause(None if settings else Pause(world.now()))
    found = why(world, pod.key, **settings)
    assert (code in said(found.reasons), fits(found)["a"][:2]) == (True, (True, False))


def test_any_of_many_like_pods_is_explained_though_the_record_names_few():
    world = pool(1)
    pods = add_pending(world, 99, 30)
    record = plan(world)
    unnamed = [pod.key for pod in pods if pod_in_plan(record, pod.key) is None]
    assert len(unnamed) == 10
    assert why(world, unnamed[0]).summary == "is pending: no group's new node could hold it"
    assert node_in_plan(record, "node-002") is None


@pytest.mark.parametrize(
    ("fields", "settings", "words"),
    [
        ({"labels": {"clusterman.com/pool": "ci"}}, {}, "names pool ci"),
        ({}, {"claim_unlabelled_pods": False}, "claim_unlabelled_pods is false"),
        ({"role": Role.DAEMON}, {}, "DaemonSet"),
        ({"nominated_node": "node-001"}, {}, "is nominated for node-001"),
        ({"needs": Needs(node_selector=selector_of({"os": "plan9"}))}, {}, "accepts none of this pool's nodes"),
    ],
)
def test_a_pod_that_the_pool_does_not_grow_for(fields, settings, words):
    world = pool(1)
    (pod,) = add_pending(world, **fields)
    assert words in why(world, pod.key, **settings).summary


def test_bound_rejected_and_unknown_pods():
    world = pool(1)
    world.cluster.bind(make_pod("db", protection="is precious"), "node-001")
    world.cluster.rejections.append(Rejection("default/job", "job", "node-001", world.now(), "cpu"))
    bound = why(world, "default/db")
    assert (bound.fate, said(bound.reasons)) == ("bound", {"protected": "it keeps its node: it is precious"})
    assert "node-001, which was short of cpu" in why(world, "default/job").summary
    assert why(world, "other/db") is None
