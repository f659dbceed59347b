import csv

import pytest

from clusterman.aws.type_shapes import type_from_name
from clusterman.operations.savings.prices import Prices
from tests.support.public_data import public_file


def shape(kind):
    resources = kind.resources
    gpus, architecture = resources.get("nvidia.com/gpu", 0), kind.labels["kubernetes.io/arch"]
    return resources["cpu"] // 1000, resources["memory"] // 2**20, gpus, architecture


@pytest.mark.parametrize(
    ("name", "expected", "pods"),
    [
        ("c6a.large", (2, 4096, 0, "amd64"), 29),
        ("r7gd.12xlarge", (48, 393_216, 0, "arm64"), 234),
        ("m7i-flex.xlarge", (4, 16_384, 0, "amd64"), 58),
        ("t3.medium", (2, 4096, 0, "amd64"), 17),
        ("g4dn.12xlarge", (48, 196_608, 4, "amd64"), 234),
    ],
)
def test_a_name_tells_the_shape(name, expected, pods):
    assert shape(type_from_name(name)) == expected
    assert type_from_name(name).allocatable["pods"] == pods


@pytest.mark.parametrize("name", ["", "m5", "m5.metal", "c4.8xlarge", "p5.48xlarge", "inf2.xlarge", "n2-standard-4"])
def test_other_names_tell_nothing(name):
    assert type_from_name(name) is None


def test_every_shape_and_every_type_on_offer_is_as_aws_lists_it():
    with public_file("ec2/instance_types.csv").open() as file:
        rows = {row["type"]: row for row in csv.DictReader(file)}
    for name, row in rows.items():
        if kind := type_from_name(name):
            listed = int(row["vcpus"]), pytest.approx(int(row["memory_mib"]), rel=0.02), int(row["nvidia_gpus"])
            assert shape(kind) == (*listed, row["arch"]), name
    for kind in (*Prices().on_offer("amd64"), *Prices().on_offer("arm64")):
        assert kind.price == pytest.approx(float(rows[kind.name]["dollars_an_hour"]), rel=0.1), kind.name
