"""Only a group's own size and members are needed to grow. Any other failed read leaves known facts and a doubt."""

import threading
import time

import pytest
from msgspec import structs

from clusterman import Autoscaler, PoolId, PoolManager
from clusterman.actions.task import ActionContext
from clusterman.aws import reads
from clusterman.aws.cloud import AwsCloud
from clusterman.aws.lookups import Lookups
from clusterman.aws.session import Session
from clusterman.core.discovery import GroupSelector
from clusterman.core.matching import NodeFinder
from clusterman.core.nodes import Node
from clusterman.core.notices import Kind, Notice
from clusterman.core.policy import DrainMode, DrainPolicy
from clusterman.errors import ActionError, ObservationError
from clusterman.interruptions.dispatch import action_for
from clusterman.interruptions.instance_index import InstanceIndex, ServedPool
from clusterman.simulator.faults import Fault
from clusterman.simulator.world import World
from tests.support.builders import Asks, add_pending, deploy, generous, run_on, size
from tests.support.fleet_files import IN_S3, listing, put_files
from tests.support.lab.aws import REGION, TAG, ec2_error_reply, error_reply
from tests.support.lab.aws import reply as staged
from tests.support.strict_ec2 import StrictEc2

POOL = PoolId("lab", "default")
ASG, SFR = GroupSelector(tag=TAG), GroupSelector(tag=TAG, kind="sfr")
UNAVAILABLE = ec2_error_reply("Unavailable", 503)


@pytest.fixture(scope="module")
def session(moto_server):
    return Session(REGION, moto_server.door.url)


class Pool:
    """The real adapter on moto, with a simulated cluster."""

    def __init__(self, moto, session):
        self.moto, self.session, self.world = moto, session, World(start=time.time())
        self.released = threading.Event()

    def start(self, *selectors):
        self.cloud = AwsCloud(self.session, POOL, selectors, {}, self.world.now, self.world.monotonic)

    def join(self, group):
        for instance in self.moto.instances(group):
            self.world.cluster.nodes[instance] = Node(instance, instance_id=instance, allocatable=size())

    def cycle(self, signal=None, **policy):
        manager = PoolManager(self.cloud, self.world.cluster, self.world)
        return Autoscaler(POOL, generous(**policy), manager, self.world.store, signal=signal).run(finish_removals=True)

    def fail(self, action, reply=UNAVAILABLE):
        def hang(call):
            self.released.wait(60)
            return UNAVAILABLE

        self.moto.door.spoil[action] = hang if reply == "hang" else lambda call: reply

    def group(self, name):
        return next(group for group in self.cloud.groups() if group.id == name)


@pytest.fixture
def pool(moto, session, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    pool = Pool(moto, session)
    yield pool
    pool.released.set()


def add(pool, kind, nodes=2):
    name = pool.moto.add_spot_fleet(nodes) if kind == "sfr" else pool.moto.add_group("g", nodes) and "g"
    pool.join(name)
    pool.start(GroupSelector(tag=TAG, kind=kind))
    return name


@pytest.mark.parametrize("kind", ["asg", "sfr"])
@pytest.mark.parametrize(
    ("action", "reply"),
    [
        ("DescribeTags", UNAVAILABLE),
        ("DescribeTags", "hang"),
        ("DescribeInstances", ec2_error_reply("UnauthorizedOperation", 403)),
        ("DescribeInstances", "hang"),
        ("DescribeInstanceTypes", ec2_error_reply("RequestLimitExceeded", 503)),
    ],
)
def test_a_first_cycle_removes_nothing_and_grows(pool, monkeypatch, kind, action, reply):
    if reply == "hang":
        monkeypatch.setattr(reads, "WAIT_SECONDS", 0.2)
        monkeypatch.setattr(reads, "SHORT_WAIT_SECONDS", 0.05)
    name = add(pool, kind)
    pool.fail(action, reply)
    record = pool.cycle(Asks(cpus=0))
    assert "incomplete_data" in {reason.code for reason in record.reasons}
    assert record.removals == ()
    pool.cycle(Asks(cpus=11))
    assert pool.moto.desired(name) == 4


@pytest.mark.parametrize("kind", ["sfr", "fleet"])
@pytest.mark.parametrize(
    "call", ["describe_tags", "describe_instances", "describe_instance_types", "describe_spot_price_history"]
)
def test_through_a_long_failure_a_fleet_grows_as_it_would_without_it_and_does_not_shrink(kind, call):
    def grown(failures):
        ec2 = StrictEc2(World(), kind)
        fleet, autoscaler = ec2.add_fleet(2), ec2.autoscaler(generous())
        ec2.world.faults.inject(call, Fault.REFUSED, failures)
        workload = deploy(ec2.world, "web", 3, 4)
        for cycle in range(20):
            workload.replicas = 4 if cycle < 15 else 0
            ec2.world.cycle(autoscaler)
        return ec2.changes, fleet.group.fulfilled

    (peak, *_), left = grown(failures=0)
    assert left < 4 <= peak
    changes, left = grown(failures=10_000)
    assert changes == [peak]
    assert left == peak


@pytest.mark.parametrize("kind", ["asg", "sfr"])
def test_the_last_known_facts_stay_until_the_reads_work_again(pool, kind):
    name = add(pool, kind)
    stale, cordoned = pool.moto.instances(name)
    pool.cloud.mark_stale([stale], stale=True)
    pool.moto.ec2.create_tags(Resources=[cordoned], Tags=[{"Key": "is_cordoned", "Value": "true"}])
    before = pool.group(name)
    pool.fail("DescribeTags")
    pool.fail("DescribeInstances")
    during = pool.group(name)
    assert during.instances == before.instances
    assert "DescribeTags with Unavailable" in during.doubt
    pool.moto.door.spoil.clear()
    assert pool.group(name) == before


@pytest.mark.parametrize("kind", ["asg", "sfr"])
def test_the_read_before_a_termination_never_shows_unread_tags_as_absent(pool, kind):
    name = add(pool, kind)
    pool.cloud.groups()
    pool.fail("DescribeTags")
    group = pool.cloud.group(name)
    assert "DescribeTags" in group.doubt
    assert "DescribeTags" in group.cannot_shrink


def test_a_fleet_terminates_nothing_if_its_own_read_is_incomplete(pool):
    name = add(pool, "sfr")
    pool.fail("DescribeTags")
    with pytest.raises(ActionError, match="DescribeTags"):
        pool.cloud.terminate(name, pool.moto.instances(name)[0], decrement=False)
    assert pool.moto.door.writes() == []


def test_a_fleet_asks_for_a_new_check_of_the_node_after_a_slow_read():
    ec2 = StrictEc2(World(), "sfr")
    fleet = ec2.add_fleet(2)
    ec2.world.faults.before("describe_spot_fleet_requests", lambda: ec2.world.sleep(40))
    with pytest.raises(ActionError, match="checked again"):
        ec2.cloud().terminate(fleet.group.id, fleet.group.alive[0].id, decrement=False)
    assert fleet.group.fulfilled == 2


@pytest.mark.parametrize("action", ["DescribeTags", "DescribeInstanceRefreshes"])
def test_one_throttled_read_is_retried(pool, action):
    add(pool, "asg")
    throttle = ec2_error_reply("RequestLimitExceeded", 503) if action == "DescribeTags" else error_reply("Throttling")
    replies = iter([throttle])
    pool.moto.door.spoil[action] = lambda call: next(replies, None)
    assert pool.cloud.group("g").cannot_shrink is None


def test_no_pod_is_evicted_in_a_group_that_is_refreshing_its_instances(pool):
    add(pool, "asg")
    run_on(pool.world, pool.world.cluster.nodes, 0.5)
    running = "<InstanceRefreshes><member><Status>InProgress</Status></member></InstanceRefreshes>"
    pool.fail("DescribeInstanceRefreshes", staged("DescribeInstanceRefreshes", running))
    record = pool.cycle(Asks(cpus=1), draining=DrainPolicy(mode=DrainMode.EVICT))
    assert "instance refresh is running" in record.outcomes[0].message
    assert "evict" not in pool.world.faults.calls
    assert pool.cycle(Asks(cpus=1)).removals == ()


def test_a_notice_waits_while_the_facts_about_its_instance_are_unread(pool):
    add(pool, "asg")
    pool.fail("DescribeTags")
    world, instance = pool.world, pool.moto.instances("g")[0]
    served = ServedPool(POOL, ActionContext(pool.cloud, world.cluster, world), world.store, DrainPolicy())
    index, notice = InstanceIndex([served]), Notice(Kind.REBALANCE, instance, world.now())
    with pytest.raises(ObservationError, match="DescribeTags"):
        action_for(notice, index.locate(notice, world.monotonic()), NodeFinder(world.cluster.nodes.values()), ())


def test_a_hook_is_not_completed_for_a_new_instance_of_an_unread_group(pool):
    add(pool, "sfr")
    add(pool, "asg")
    pool.start(ASG, SFR)
    world = pool.world
    pool.cloud.groups()
    pool.fail("DescribeAutoScalingGroups")
    index = InstanceIndex(
        [ServedPool(POOL, ActionContext(pool.cloud, world.cluster, world), world.store, DrainPolicy())]
    )
    with pytest.raises(ObservationError, match="DescribeAutoScalingGroups"):
        index.locate(Notice(Kind.HOOK, "i-new", world.now(), group="g"), world.monotonic())


def test_in_a_zone_outage_the_other_zones_are_described_by_id(pool):
    (lost,) = pool.moto.add_group("a", 1)
    pool.moto.add_group("b", 1, AvailabilityZones=[f"{REGION}b"])
    pool.start(ASG)
    pool.moto.door.spoil["DescribeInstances"] = lambda call: (
        UNAVAILABLE if call.get("InstanceId.1", lost) == lost else None
    )
    a, b = pool.cloud.groups()
    assert a.instances[0].launched is None
    assert "Unavailable" in a.doubt
    assert b.instances[0].address


def test_pods_stop_waiting_for_an_instance_whose_launch_time_is_unknown(pool):
    add(pool, "asg")
    pool.moto.autoscaling.set_desired_capacity(AutoScalingGroupName="g", DesiredCapacity=3)
    pool.fail("DescribeInstances")
    run_on(pool.world, pool.world.cluster.nodes, 2)
    add_pending(pool.world, 3)
    pool.cycle(setpoint=1)
    assert pool.moto.desired("g") == 3
    pool.world.sleep(generous().boot_deadline + 1)
    pool.cycle(setpoint=1)
    assert pool.moto.desired("g") == 4


@pytest.mark.parametrize("name", ["m5.large", "c5.xlarge", "r5.12xlarge", "m5.metal"])
@pytest.mark.parametrize("unit", ["vcpu", "memory-mib"])
def test_a_weight_is_estimated_from_the_name_while_the_type_is_unknown(moto_server, session, name, unit):
    lookups = Lookups(session, reads.Reads(), time.monotonic)
    estimate = lookups.weight_in(unit, name)
    lookups.load_types([name])
    assert lookups.instance_type(name).resources
    assert estimate == lookups.weight_in(unit, name)


def test_a_group_with_estimated_weights_does_not_shrink():
    ec2 = StrictEc2(World(), "sfr")
    ec2.add_fleet(2, {"weight": 4})
    config = ec2._config
    ec2._config = lambda fleet: {**config(fleet), "TargetCapacityUnitType": "vcpu"}
    ec2.world.faults.inject("describe_instance_types", Fault.REFUSED)
    (group,) = ec2.cloud().groups()
    assert group.fulfilled == 8
    assert "instance types" in group.cannot_shrink


def test_an_unknown_instance_type_does_not_hide_the_others(moto, session):
    invalid = ec2_error_reply("InvalidInstanceType")
    moto.door.spoil["DescribeInstanceTypes"] = lambda call: invalid if "m0.large" in call.values() else None
    lookups = Lookups(session, reads.Reads(), time.monotonic)
    assert lookups.load_types(["c5.large", "m0.large", "m5.large"]) is None
    assert lookups.instance_type("m5.large").resources["cpu"] == 2000


def test_a_launch_template_keeps_its_last_known_type(pool):
    pool.moto.add_group("g")
    pool.start(ASG)
    before = pool.group("g")
    pool.world.sleep(601)
    pool.fail("DescribeLaunchTemplateVersions")
    during = pool.group("g")
    assert during.types == before.types
    assert "launch templates" in during.doubt


def test_a_fleet_in_error_is_failing_even_if_its_history_cannot_be_read():
    ec2 = StrictEc2(World(), "fleet")
    ec2.add_fleet(0, activity="error").group.desired = 1
    ec2.world.faults.inject("describe_fleet_history", Fault.REFUSED)
    (group,) = ec2.cloud().groups()
    assert "activity status" in group.launch_failure.message
    assert "history" in group.doubt


@pytest.mark.parametrize("action", ["DescribeSpotFleetRequests", "DescribeSpotFleetInstances"])
@pytest.mark.parametrize("reply", [UNAVAILABLE, "hang"])
def test_other_groups_grow_up_to_max_capacity_beside_an_unread_fleet(pool, monkeypatch, action, reply):
    fleet = add(pool, "sfr")
    add(pool, "asg")
    pool.start(ASG, SFR)
    before = pool.group(fleet)
    pool.cloud.set_desired(fleet, 3)
    pool.fail(action, reply)
    if reply == "hang":
        monkeypatch.setattr(reads, "WAIT_SECONDS", 0.5)
    pool.cycle(Asks(cpus=100), max_capacity=8)
    assert pool.moto.desired("g") == 5
    unread = pool.group(fleet)
    assert unread.instances == before.instances
    assert unread.cannot_launch
    assert unread.cannot_shrink


def test_a_fleet_whose_members_were_never_read_still_counts_against_max_capacity(pool):
    pool.moto.add_spot_fleet(3)
    add(pool, "asg")
    pool.start(ASG, SFR)
    pool.fail("DescribeSpotFleetInstances")
    pool.cycle(Asks(cpus=100), max_capacity=8)
    assert pool.moto.desired("g") == 5


def test_nothing_grows_while_the_size_of_a_part_has_never_been_known(pool):
    add(pool, "sfr")
    add(pool, "asg")
    pool.start(ASG, SFR)
    for action in ("DescribeSpotFleetRequests", "DescribeAutoScalingGroups"):
        pool.moto.door.spoil.clear()
        pool.fail(action)
        with pytest.raises(ObservationError, match=action):
            pool.cloud.groups()


def test_one_failed_selector_leaves_the_others(pool):
    add(pool, "asg")
    pool.moto.add_group("named", 1, tags={})
    pool.start(ASG, GroupSelector(names=("named",)))
    pool.cloud.groups()
    pool.moto.door.spoil["DescribeAutoScalingGroups"] = lambda call: (
        error_reply("Throttling") if "named" in call.values() else None
    )
    assert {group.id: bool(group.cannot_launch) for group in pool.cloud.groups()} == {"g": False, "named": True}


def test_a_missing_named_group_is_a_doubt_and_counts_for_ten_minutes(pool):
    add(pool, "asg")
    pool.moto.add_group("deleted", 1)
    pool.start(GroupSelector(names=("g", "deleted")))
    pool.cloud.groups()
    pool.moto.autoscaling.delete_auto_scaling_group(AutoScalingGroupName="deleted", ForceDelete=True)
    assert pool.group("deleted").cannot_launch
    pool.world.sleep(600)
    (group,) = pool.cloud.groups()
    assert "there is no Auto Scaling group deleted" in group.doubt
    assert group.cannot_launch is None


@pytest.mark.parametrize("fault", ["listing", "bad file"])
def test_the_last_known_s3_list_is_used(pool, fault):
    fleet = pool.moto.add_spot_fleet(1, tags={})
    put_files(pool.moto, {"lab/a": listing(fleet)})
    pool.start(IN_S3)
    before = pool.group(fleet)
    if fault == "listing":
        pool.fail("ListBucket", (503, "<Error><Code>SlowDown</Code></Error>"))
    else:
        pool.moto.s3.put_object(Bucket="fleets", Key="lab/a", Body="{")
    during = pool.group(fleet)
    assert "s3://fleets/lab" in during.doubt
    assert structs.replace(during, doubt=None) == before


def test_fleets_that_an_unread_file_may_name_count_against_max_capacity(pool):
    ours, theirs = pool.moto.add_spot_fleet(1, tags={}), pool.moto.add_spot_fleet(2, tags={})
    pool.moto.add_spot_fleet(3, tags={})
    put_files(pool.moto, {"lab/a": "{", "lab/b": listing(ours), "lab/c": listing(theirs, "other")})
    pool.join(ours)
    pool.start(IN_S3)
    pool.cycle(Asks(cpus=100), max_capacity=6)
    assert pool.moto.desired(ours) == 3
