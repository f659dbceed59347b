"""Fleets' discovery and request shapes on moto; replies that moto never gives are injected by the proxy."""

import json

import msgspec
import pytest

from clusterman import PoolId
from clusterman.aws.cloud import AwsCloud
from clusterman.aws.session import Session
from clusterman.config import schema
from clusterman.config.checking import Findings
from clusterman.config.selectors import selectors_of
from clusterman.core.discovery import GroupSelector
from clusterman.errors import ActionError, ObservationError
from tests.support.fleet_files import IN_S3, listing, put_files
from tests.support.lab.aws import REGION, TAG, ec2_error_reply

GONE = "sfr-00000000-0000-0000-0000-000000000000"


@pytest.fixture(scope="module")
def session(moto_server):
    return Session(REGION, moto_server.door.url)


@pytest.fixture
def cloud(session, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)

    def build(*selectors):
        selectors = [GroupSelector(tag=TAG, kind=s) if isinstance(s, str) else s for s in selectors]
        return AwsCloud(session, PoolId("lab", "default"), selectors, {})

    return build


def test_one_pool_of_all_three_kinds_and_the_calls_of_its_steady_cycle(moto, cloud):
    moto.add_group("fleet-like", 1)
    fleets = [moto.add_spot_fleet(1), moto.add_ec2_fleet(1)]
    subject = cloud("asg", "sfr", "fleet")
    groups = subject.groups()
    assert [(group.id, group.fulfilled) for group in groups] == [(name, 1) for name in ("fleet-like", *fleets)]
    moto.door.calls.clear()
    assert subject.groups() == groups
    assert " ".join(action.removeprefix("Describe") for action in moto.door.actions()) == (
        "AutoScalingGroups Tags "
        "SpotFleetRequests SpotFleetInstances Instances Tags Fleets FleetInstances Instances Tags"
    )
    assert [cloud("asg", "sfr", "fleet").group(group.id).desired for group in groups] == [1, 1, 1]


def test_found_by_either_form_of_tag_by_plain_tags_or_by_id(moto, cloud, caplog):
    expected = {
        moto.add_spot_fleet(): 0,
        moto.add_spot_fleet(tags_on="spot-fleet-request"): 0,
        moto.add_spot_fleet(tags={"team": "a"}): 5,
        (named := moto.add_spot_fleet(tags={})): 7,
    }
    moto.add_spot_fleet(tags={TAG: json.dumps({"pool": "other", "paasta_cluster": "lab"})})
    by_id = GroupSelector(names=(named, GONE), priority=7, kind="sfr")
    subject = cloud("asg", "sfr", GroupSelector(tags={"team": "a"}, priority=5, kind="sfr"), by_id)
    assert {group.id: group.priority for group in subject.groups()} == expected
    subject.groups()
    assert caplog.text.count(f"there is no Spot Fleet {GONE}") == 1


def test_s3_files_are_read_once_and_folder_markers_and_missing_fleets_are_skipped(moto, cloud, session):
    listings = "provide-client-params.s3.ListObjectsV2"
    session.client("s3").meta.events.register(listings, lambda params, **_: params.update(MaxKeys=2))
    ours, theirs = moto.add_spot_fleet(tags={}), moto.add_spot_fleet(tags={})
    files = {"lab/": "", "lab/a_$folder$": "", "lab/b": listing(theirs, "other"), "lab/c": listing(GONE), "lab/d": "{}"}
    put_files(moto, {**files, "lab/e": listing(ours), "laboratory/f": listing(theirs)})
    subject = cloud(IN_S3)
    assert [group.id for group in subject.groups()] == [ours]
    assert moto.door.actions().count("ListBucket") == 3
    moto.s3.put_object(Bucket="fleets", Key="lab/b", Body=listing(theirs))
    moto.door.calls.clear()
    assert ({group.id for group in subject.groups()}, moto.door.actions().count("GetObject")) == ({ours, theirs}, 1)


def test_a_folder_that_is_empty_or_has_only_a_bad_file_is_an_error(moto, cloud):
    put_files(moto, {})
    with pytest.raises(ObservationError, match="no Spot Fleet in us-west-2 has an entry under s3://fleets/lab"):
        cloud(IN_S3).groups()
    for body in ("{", "[]", listing(7), " " * 2**20 + "{}"):
        moto.s3.put_object(Bucket="fleets", Key="lab/bad", Body=body)
        with pytest.raises(ObservationError, match=r"s3://fleets/lab/bad is (not JSON|over 1 MiB)"):
            cloud(IN_S3).groups()


def test_a_fleet_that_disappears_is_skipped_but_one_that_cannot_be_read_is_a_doubt(moto, cloud):
    kept, lost = moto.add_spot_fleet(), moto.add_spot_fleet()
    code = "InvalidSpotFleetRequestId.NotFound"
    moto.door.spoil["DescribeSpotFleetInstances"] = lambda call: (
        ec2_error_reply(code) if lost in call.values() else None
    )
    assert [group.id for group in cloud("sfr").groups()] == [kept]
    code = "RequestLimitExceeded"
    assert code in cloud("sfr").groups()[0].doubt


def test_weights_subnets_tags_and_what_an_empty_fleet_launches(moto, cloud):
    subnets = {s["AvailabilityZone"]: s["SubnetId"] for s in moto.ec2.describe_subnets()["Subnets"]}
    hinted = {"team": "a", "k8s.io/cluster-autoscaler/node-template/label/tier": "1"}
    empty = moto.add_spot_fleet(tags=hinted, SubnetId=f"{subnets['us-west-2c']}, {subnets['us-west-2b']}")
    group = cloud("sfr").group(empty)
    assert (group.zones, group.labels) == (("us-west-2b", "us-west-2c"), {"tier": "1"})
    assert [(kind.name, kind.weight, kind.resources["cpu"]) for kind in group.types] == [("m5.xlarge", 1, 4000)]

    mixed = moto.add_spot_fleet(5, weights={"m5.large": 1, "m5.2xlarge": 4})
    subject = cloud("sfr")
    small, large = subject.group(mixed).instances
    subject.mark_stale([small.id], stale=True)
    moto.ec2.create_tags(Resources=[large.id], Tags=[{"Key": "is_cordoned", "Value": "true"}])
    seen = [(i.type, i.weight, i.stale, bool(i.protection), i.shielded) for i in subject.group(mixed).instances]
    assert seen == [("m5.large", 1, True, False, True), ("m5.2xlarge", 4, False, True, True)]


def test_an_ec2_fleet_takes_its_types_from_overrides_or_else_from_its_template(moto, cloud):
    plain = moto.add_ec2_fleet()
    weighted = moto.add_ec2_fleet(4, overrides=[{"InstanceType": "c5.2xlarge", "WeightedCapacity": 2}])
    groups = {group.id: group for group in cloud("fleet").groups()}
    assert [[(t.name, t.weight) for t in groups[name].types] for name in (plain, weighted)] == [
        [("m5.xlarge", 1)],
        [("c5.2xlarge", 2)],
    ]
    assert (groups[weighted].fulfilled, len(groups[weighted].alive)) == (4, 2)


def test_cancelled_fleets_are_stale_while_they_run_and_dropped_once_they_terminate(moto, cloud):
    spot, running, ending = moto.add_spot_fleet(1), moto.add_ec2_fleet(1), moto.add_ec2_fleet(1)
    moto.ec2.cancel_spot_fleet_requests(SpotFleetRequestIds=[spot], TerminateInstances=False)
    moto.ec2.delete_fleets(FleetIds=[running], TerminateInstances=False)
    moto.ec2.delete_fleets(FleetIds=[ending], TerminateInstances=True)
    subject = cloud("sfr", "fleet")
    assert [(g.id, g.state, g.stale, g.desired, g.fulfilled) for g in subject.groups()] == [
        (spot, "cancelled_running", True, 0, 1),
        (running, "deleted_running", True, 0, 1),
    ]
    with pytest.raises(ActionError, match="cancelled"):
        subject.set_desired(spot, 2)
    subject.terminate(spot, moto.instances(spot)[0], decrement=True)
    assert moto.door.writes() == ["TerminateInstances"]


def test_an_instant_fleet_is_read_by_id_and_only_shrinks(moto, cloud):
    fleet = moto.add_ec2_fleet(2, Type="instant")
    moto.door.spoil["DescribeFleets"] = lambda call: None if fleet in call.values() else (200, "<R><fleetSet/></R>")
    subject = cloud(GroupSelector(names=(fleet,), kind="fleet"))
    (group,) = subject.groups()
    assert (group.desired, group.fulfilled, "instant" in group.cannot_launch) == (2, 2, True)
    subject.terminate(fleet, group.instances[0].id, decrement=True)
    assert (subject.group(fleet).desired, moto.door.writes()) == (1, ["TerminateInstances"])
    assert "DescribeFleetInstances" not in moto.door.actions()


def test_modify_fleet_keeps_the_surplus_and_the_on_demand_part(moto, cloud, session):
    fleet = moto.add_ec2_fleet(3, capacity={"OnDemandTargetCapacity": 1, "SpotTargetCapacity": 2})
    subject, answer = cloud("fleet"), "false"
    moto.door.spoil["ModifyFleet"] = lambda call: (200, f"<R><return>{answer}</return></R>")
    with pytest.raises(ActionError, match="below its fixed part of 1"):
        subject.set_desired(fleet, 0)
    with pytest.raises(ActionError, match="declined"):
        subject.set_desired(fleet, 2)
    answer = "true"
    subject.set_desired(fleet, 2)
    sent = moto.door.calls[-1][1]
    assert {key.rpartition(".")[2]: value for key, value in sent.items() if "Capacity" in key} == {
        "TotalTargetCapacity": "2",
        "OnDemandTargetCapacity": "1",
        "SpotTargetCapacity": "1",
        "ExcessCapacityTerminationPolicy": "no-termination",
    }
    # botocore checks names and types as it sends, but not enumerations.
    shape = session.client("ec2").meta.service_model.operation_model("ModifyFleet").input_shape
    assert sent["ExcessCapacityTerminationPolicy"] in shape.members["ExcessCapacityTerminationPolicy"].enum
    assert (subject.group(fleet).desired, subject.group(fleet).settling) == (2, True)


def test_an_instance_of_another_group_is_never_terminated(moto, cloud):
    (outsider,) = moto.add_group("g", 1)
    with pytest.raises(ActionError, match="not running in"):
        cloud("sfr").terminate(moto.add_spot_fleet(1), outsider, decrement=True)
    assert moto.door.writes() == []


def test_an_id_of_the_wrong_kind_is_refused_when_the_config_is_read(tmp_path):
    pool = msgspec.convert({"resource_groups": [{"fleet": {"ids": ["fleet-1", GONE]}}]}, schema.PoolFile)
    assert selectors_of(pool, tmp_path / "default.kubernetes", Findings()) == ()


@pytest.mark.parametrize(("spot", "parts"), [(0, {"OnDemand": "3"}), (1, {"OnDemand": "2", "Spot": "1"})])
def test_an_on_demand_fleet_shrinks_although_its_on_demand_target_fills_its_total(moto, cloud, spot, parts):
    capacity = {
        "DefaultTargetCapacityType": "on-demand",
        "OnDemandTargetCapacity": 4 - spot,
        "SpotTargetCapacity": spot,
    }
    fleet = moto.add_ec2_fleet(4, capacity=capacity)
    subject = cloud("fleet")
    (group,) = subject.groups()
    assert group.min_size == spot
    assert [instance for instance in group.instances if instance.protection] == []
    moto.door.spoil["ModifyFleet"] = lambda call: (
        200,
        "<ModifyFleetResponse><return>true</return></ModifyFleetResponse>",
    )
    subject.set_desired(fleet, 3)
    (sent,) = (call[1] for call in moto.door.calls if call[0] == "ModifyFleet")
    assert {part: sent[f"TargetCapacitySpecification.{part}TargetCapacity"] for part in parts} == parts
