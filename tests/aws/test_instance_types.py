import csv
import json

import pytest

from clusterman.aws.instance_types import family_labels, to_type_facts
from clusterman.aws.price_estimates import estimate_price
from clusterman.core.groups import InstanceType
from clusterman.core.quantities import amount_of
from clusterman.core.resources import CPU, MEMORY, NVIDIA_GPU, PODS
from tests.support.public_data import public_file
from tests.support.staged_aws import type_entry

# vCPUs, MiB, network interfaces and addresses for each.
SIZES = {
    "m3.xlarge": (4, 15360, 4, 15),
    "t3.medium": (2, 4096, 3, 6),
    "m5.large": (2, 8192, 3, 10),
    "c5a.xlarge": (4, 8192, 4, 15),
}


def predicted(*size, **more):
    return to_type_facts(type_entry("a.b", *size, **more)).kind.allocatable


def test_a_prediction_follows_the_reservations_of_the_eks_images():
    assert predicted(2, 8192, 3, 10) == {CPU: 1930, MEMORY: 6903 * 2**20, PODS: 29}


@pytest.mark.parametrize(("vcpus", "pods"), [(16, 110), (48, 234), (96, 234)])
def test_pods_are_capped_as_in_a_managed_node_group(vcpus, pods):
    assert predicted(vcpus, 65536, 8, 30)[PODS] == pods


def test_predictions_are_close_to_real_nodes_and_never_above_them():
    for node in json.loads(public_file("k8s/eks_nodes_karpenter_and_nodegroups.json").read_text())["items"]:
        real = {name: amount_of(name, node["status"]["allocatable"][name]) for name in (CPU, MEMORY, PODS)}
        guess = predicted(*SIZES[node["metadata"]["labels"]["node.kubernetes.io/instance-type"]])
        assert guess[CPU] == real[CPU]
        assert guess[PODS] == real[PODS]
        assert 0.94 <= guess[MEMORY] / real[MEMORY] <= 1


@pytest.mark.parametrize(
    ("name", "parts"), [("c7gn.large", ["c7gn", "large", "c", "7"]), ("u-6tb1.metal", ["u-6tb1", "metal", "u", "1"])]
)
def test_a_name_gives_the_family_size_category_and_generation(name, parts):
    assert list(family_labels(name).values()) == parts


@pytest.mark.parametrize(
    ("kind", "price"),
    [
        (InstanceType("m5.large", resources={MEMORY: 2**33}), 0.096),
        (InstanceType("g5.xlarge", resources={MEMORY: 2**34, NVIDIA_GPU: 1}), 1.00608),
        (InstanceType("zz9.large", resources={MEMORY: 2**33}), None),
        (InstanceType("m5.large"), None),
    ],
)
def test_an_estimate_needs_a_known_family_and_size(kind, price):
    assert estimate_price(kind) == price


def test_estimates_are_close_to_list_prices():
    errors = []
    for row in csv.DictReader(public_file("ec2/instance_types.csv").read_text().splitlines()):
        size = {MEMORY: int(row["memory_mib"]) * 2**20, NVIDIA_GPU: int(row["nvidia_gpus"])}
        if estimate := estimate_price(InstanceType(row["type"], resources=size)):
            errors.append(abs(estimate / float(row["dollars_an_hour"]) - 1))
    assert len(errors) > 1000
    assert sum(error < 0.05 for error in errors) / len(errors) > 0.95


def test_neuron_chips_and_efa_interfaces_are_resources():
    entry = type_entry("trn1.32xlarge", 128, 524288, 40, 50)
    entry["NeuronInfo"] = {"NeuronDevices": [{"Count": 16, "Name": "Trainium", "CoreInfo": {"Count": 2}}]}
    entry["NetworkInfo"]["EfaInfo"] = {"MaximumEfaInterfaces": 8}
    devices = {"aws.amazon.com/neuron": 16, "aws.amazon.com/neuroncore": 32, "vpc.amazonaws.com/efa": 8}
    kind = to_type_facts(entry).kind
    assert devices.items() <= kind.resources.items()
    assert devices.items() <= kind.allocatable.items()
