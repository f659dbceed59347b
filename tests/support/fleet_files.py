"""The files in S3 that list a pool's Spot Fleets, on moto."""

import json

from clusterman.core.discovery import GroupSelector
from tests.support.lab.aws import REGION

IN_S3 = GroupSelector(kind="sfr", s3=("fleets", "lab"))


def put_files(moto, files):
    moto.s3.create_bucket(Bucket="fleets", CreateBucketConfiguration={"LocationConstraint": REGION})
    for key, body in files.items():
        moto.s3.put_object(Bucket="fleets", Key=key, Body=body)


def listing(fleet_id, pool="default"):
    resources = {"aws_spot_fleet_request_a": {"id": fleet_id, "pool": pool}, "aws_autoscaling_group_a": {}}
    return json.dumps({"cluster_autoscaling_resources": resources})
