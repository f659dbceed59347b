"""Instance types, zones and spot prices for the lab. moto needs seconds for each listing, and has one spot price."""

import fnmatch
import re
from xml.etree import ElementTree

from moto.ec2.models.instance_types import INSTANCE_TYPES

from clusterman.aws.price_estimates import estimate_price
from clusterman.core.groups import InstanceType
from clusterman.core.resources import CPU, MEMORY, NVIDIA_GPU, PODS
from clusterman.simulator.instance_types import SimulatedType
from tests.support.lab.aws import REGION

SPOT_DISCOUNT = 0.55
ZONES = [REGION + letter for letter in "abc"]


def stage_catalogue(aws):
    """Offers each of moto's types that has a price, in three zones. Returns what each one's node has allocatable."""
    prices = {name: price for name in INSTANCE_TYPES if (price := price_of(name))}
    shape = aws.ec2.meta.service_model.shape_for("InstanceTypeInfo")

    def listing(key, items_of):
        def reply(call):
            is_filter = {name: name.startswith("Filter.") and ".Value." in name for name in call}
            patterns = [value for name, value in call.items() if name.startswith("InstanceType.") or is_filter[name]]
            names = sorted({name for pattern in patterns for name in fnmatch.filter(prices, pattern)})
            return 200, f"<Response><{key}>{''.join(map(items_of, names))}</{key}></Response>"

        return reply

    def in_each_zone(name, zone_key, more=""):
        fields = f"<instanceType>{name}</instanceType>{more}"
        return "".join(f"<item>{fields}<{zone_key}>{zone}</{zone_key}></item>" for zone in ZONES)

    def described(name):
        return ElementTree.tostring(_element("item", shape, INSTANCE_TYPES[name]), "unicode")

    def spot(name):
        price = f"<spotPrice>{prices[name] * (1 - SPOT_DISCOUNT):.5f}</spotPrice>"
        return in_each_zone(name, "availabilityZone", f"{price}<timestamp>2026-01-01T00:00:00Z</timestamp>")

    aws.door.spoil |= {
        "DescribeInstanceTypes": listing("instanceTypeSet", described),
        "DescribeInstanceTypeOfferings": listing("instanceTypeOfferingSet", lambda n: in_each_zone(n, "location")),
        "DescribeSpotPriceHistory": listing("spotPriceHistorySet", spot),
    }
    return {name: _allocatable(INSTANCE_TYPES[name]) for name in prices}


def simulated_types():
    """The common c, m and r types of the same catalogue, for the simulated cloud."""
    types = {}
    for name in filter(re.compile(r"[cmr](5a?|6[ai]|7[ai])\.(\d?|1[26])x?large").fullmatch, INSTANCE_TYPES):
        kind, size = INSTANCE_TYPES[name], _allocatable(INSTANCE_TYPES[name])
        allocatable = {CPU: int(size["cpu"][:-1]), MEMORY: int(size["memory"][:-2]) * 2**20, PODS: int(size["pods"])}
        listed = {CPU: kind["VCpuInfo"]["DefaultVCpus"] * 1000, MEMORY: kind["MemoryInfo"]["SizeInMiB"] * 2**20}
        types[name] = SimulatedType(name, allocatable=allocatable, price=price_of(name), catalogue=listed)
    return types


def price_of(name):
    """On demand, from the table that both `savings` and the daemon use where there is no Pricing API."""
    kind = INSTANCE_TYPES[name]
    resources = {MEMORY: kind["MemoryInfo"]["SizeInMiB"] * 2**20, NVIDIA_GPU: _gpus(kind)}
    return estimate_price(InstanceType(name, resources=resources))


def _gpus(kind):
    return sum(each.get("Count", 0) for each in kind.get("GpuInfo", {}).get("Gpus", ()))


def _allocatable(kind):
    """By the rules of EKS's image."""
    cpus, network = kind["VCpuInfo"]["DefaultVCpus"], kind["NetworkInfo"]
    addresses = network["MaximumNetworkInterfaces"] * (network["Ipv4AddressesPerInterface"] - 1) + 2
    pods = min(addresses, 110 if cpus <= 30 else 250)
    reserved = 60 + 10 * (cpus > 1) + 5 * min(max(cpus - 2, 0), 2) + 2.5 * max(cpus - 4, 0)
    mib = round(kind["MemoryInfo"]["SizeInMiB"] * 0.965) - 355 - 11 * pods
    size = {"cpu": f"{cpus * 1000 - round(reserved)}m", "memory": f"{mib}Mi", "pods": str(pods)}
    return size | ({NVIDIA_GPU: str(_gpus(kind))} if _gpus(kind) else {})


def _element(tag, shape, value):
    """As EC2 writes a value of that shape."""
    element = ElementTree.Element(tag)
    if shape.type_name == "structure":
        members = ((member, value[name]) for name, member in shape.members.items() if name in value)
        element.extend([_element(member.serialization["name"], member, each) for member, each in members])
    elif shape.type_name == "list":
        element.extend([_element("item", shape.member, each) for each in value])
    else:
        element.text = str(value).lower() if isinstance(value, bool) else str(value)
    return element
