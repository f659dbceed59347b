"""The strict EC2, for direct groups. Unlike moto, it refuses bad requests, falls short, and honours client tokens."""

import fnmatch
import threading
from collections import Counter

from clusterman.aws.cloud import AwsCloud
from clusterman.core.discovery import DirectSpec, GroupSelector
from clusterman.core.offerings import Market, Offering
from clusterman.core.resources import CPU, MEMORY, PODS
from clusterman.simulator.instance_types import SimulatedType
from tests.support.lab.aws import REGION
from tests.support.strict_ec2 import RefusalError, StrictEc2, moment

ZONES = tuple(REGION + letter for letter in "ab")
SUBNETS = {f"subnet-{zone[-1]}": zone for zone in ZONES}
GIB = 2**30
_SIZES = {"large": 2, "xlarge": 4, "4xlarge": 16}
_FAMILIES = {"c6a": (2, 0.038), "c6i": (2, 0.042), "c5": (2, 0.043), "m6a": (4, 0.044), "m6i": (4, 0.048)}
TYPES = tuple(
    SimulatedType(
        f"{family}.{size}",
        {CPU: cpus * 1000 - 100, MEMORY: int(cpus * gib * GIB * 0.85), PODS: 58},
        price=cpus * rate,
        spot_price=cpus * rate * 0.4,
        catalogue={CPU: cpus * 1000, MEMORY: cpus * gib * GIB},
    )
    for family, (gib, rate) in _FAMILIES.items()
    for size, cpus in _SIZES.items()
)
# These are read on background threads, where a random fault would make a seeded run differ from the last.
_IN_BACKGROUND = ("instance_type", "launch_template", "images", "subnets", "spot_price")
_TERMINATED_SECONDS = 3600


class StrictLaunches(StrictEc2):
    """`group` is the simulated hardware: set its stock, quotas, addresses and reservations to cause shortfalls."""

    def __init__(self, world, **hardware):
        super().__init__(world, "ec2")
        self.group = world.add_direct_group("hardware", TYPES, zones=ZONES, markets=tuple(Market), **hardware)
        self.spot_prices = {(0, kind.name, zone): str(kind.spot_price) for kind in TYPES for zone in ZONES}
        self.spec = DirectSpec(launch_template="nodes", subnets=tuple(SUBNETS))
        self.requests = {}  # by token: the request and its reply
        self.launched, self.tags = {}, {}  # by instance id
        self.described = 0  # how many descriptions of instances have been sent
        self.error_in_reply = None  # a code that every override gets

    def cloud(self, on_demand_prices=None):
        selectors, prices = [GroupSelector(kind="ec2", direct=self.spec)], {kind.name: kind.price for kind in TYPES}
        return AwsCloud(self, self.world.pool, selectors, prices, self.world.now, self.world.monotonic)

    def running(self):
        return Counter(f"{each.type}/{each.zone}/{each.market}" for each in self.group.alive)

    def create_fleet(self, **request):
        token = request["ClientToken"]
        if len(token) > 64 or not token.isascii():
            raise RefusalError("InvalidParameterValue")
        if token not in self.requests:
            self.requests[token] = request, self._fulfil(request, self._overrides(request))
        if self.requests[token][0] != request:
            raise RefusalError("IdempotentParameterMismatch")
        return self.requests[token][1]

    def terminate_instances(self, **request):
        for name in self._existing(request["InstanceIds"]):
            if self._state_of(name) == "running":
                self.world.cloud.terminate(self.group.id, name, decrement=False)
        return {}

    def create_tags(self, **request):
        for name in self._existing(request["Resources"]):
            self.tags[name] |= {tag["Key"]: tag["Value"] for tag in request["Tags"]}
        return {}

    def describe_instances(self, **request):
        described = []
        for name in self._visible():
            instance, state = self.launched[name], self._state_of(name)
            tags = {f"tag:{key}": value for key, value in self.tags[name].items()}
            if _passes({"instance-id": name, "instance-state-name": state, **tags}, request):
                entry = {
                    "InstanceId": name,
                    "InstanceType": instance.type,
                    "State": {"Name": state},
                    "LaunchTime": moment(instance.launched),
                    "Placement": {"AvailabilityZone": instance.zone},
                    "Tags": [{"Key": key, "Value": value} for key, value in self.tags[name].items()],
                    "PrivateIpAddress": state == "running" and instance.address,
                    "InstanceLifecycle": instance.market is Market.SPOT and "spot",
                    "CapacityReservationId": instance.reserved and "cr-1",
                }
                described.append({key: value for key, value in entry.items() if value})
        self.described += len(described)
        return {"Reservations": [{"Instances": described}]}

    def describe_tags(self, **request):
        return {
            "Tags": [
                {"ResourceId": name, "Key": key, "Value": value}
                for name in self._visible()
                for key, value in self.tags[name].items()
                if _passes({"resource-type": "instance", "key": key}, request)
            ]
        }

    def describe_launch_template_versions(self, **request):
        if request.get("LaunchTemplateName") != "nodes":
            raise RefusalError("InvalidLaunchTemplateName.NotFoundException")
        version = {"LaunchTemplateName": "nodes", "VersionNumber": 1, "LaunchTemplateData": {"ImageId": "ami-1"}}
        return {"LaunchTemplateVersions": [version]}

    def describe_images(self, **request):
        return {"Images": [{"ImageId": "ami-1", "Architecture": "x86_64"}]}

    def describe_subnets(self, **request):
        found = (name for name in SUBNETS if _passes({"subnet-id": name}, request))
        return {"Subnets": [{"SubnetId": name, "AvailabilityZone": SUBNETS[name], "VpcId": "vpc-1"} for name in found]}

    def describe_instance_types(self, **request):
        described = [
            {
                "InstanceType": kind.name,
                "VCpuInfo": {"DefaultVCpus": kind.resources[CPU] // 1000},
                "MemoryInfo": {"SizeInMiB": kind.resources[MEMORY] >> 20},
                "ProcessorInfo": {"SupportedArchitectures": ["x86_64"]},
                "NetworkInfo": {"MaximumNetworkInterfaces": 4, "Ipv4AddressesPerInterface": 15},
                "SupportedUsageClasses": ["on-demand", "spot"],
            }
            for kind in TYPES
            if _passes({"instance-type": kind.name}, request)
        ]
        return {"InstanceTypes": described}

    def describe_instance_type_offerings(self, **request):
        names = [kind.name for kind in TYPES if _passes({"instance-type": kind.name}, request)]
        return {"InstanceTypeOfferings": [{"InstanceType": n, "Location": zone} for n in names for zone in ZONES]}

    def describe_capacity_reservations(self, **request):
        unused = self.group.unused_reservations()
        return {
            "CapacityReservations": [
                {"InstanceType": name, "AvailabilityZone": zone, "AvailableInstanceCount": unused[name, zone]}
                for name, zone in self.group.reservations
            ]
        }

    def _read(self, name):
        if self.world.faults.is_denied(name) or not any(part in name for part in _IN_BACKGROUND):
            super()._read(name)

    def _overrides(self, request):
        (config,) = request["LaunchTemplateConfigs"]
        template, overrides = config["LaunchTemplateSpecification"], config["Overrides"]
        self.describe_launch_template_versions(**template)
        tags = [each["Tags"] for each in request["TagSpecifications"]]
        refusals = {
            "MissingParameter": "Version" not in template,
            "InvalidTargetCapacitySpecification": request["TargetCapacitySpecification"]["TotalTargetCapacity"] < 1,
            "InvalidFleetConfig": len({(o["InstanceType"], o["SubnetId"]) for o in overrides}) < len(overrides),
            "InvalidParameterValue": any(SUBNETS.get(o["SubnetId"]) != o["AvailabilityZone"] for o in overrides),
            "InvalidTagKey.Malformed": any(tag["Key"].startswith("aws:") for each in tags for tag in each),
            "TagLimitExceeded": any(len(each) > 50 for each in tags),
            "UnsupportedOperation": request["Type"] != "instant",
        }
        if code := next((code for code, applies in refusals.items() if applies), None):
            raise RefusalError(code)
        return overrides

    def _fulfil(self, request, overrides):
        capacity, options = request["TargetCapacitySpecification"], request.get("OnDemandOptions", {})
        market, left = Market(capacity["DefaultTargetCapacityType"]), capacity["TotalTargetCapacity"]
        tags = next(each["Tags"] for each in request["TagSpecifications"] if each["ResourceType"] == "instance")

        def rank(override):
            price = self.group.price_of(self.group.type_named(override["InstanceType"]), "", market)
            return override["Priority"] if options.get("AllocationStrategy") == "prioritized" else price

        reply = {"FleetId": f"fleet-{len(self.requests)}", "Instances": [], "Errors": []}
        for reserved_only in (True, False) if "CapacityReservationOptions" in options else (False,):
            for override in sorted(overrides, key=rank):
                offering, ids = Offering(override["InstanceType"], override["AvailabilityZone"], market), []
                about = {"LaunchTemplateAndOverrides": {"Overrides": override}, "Lifecycle": market.value}
                while left and (not reserved_only or self.group.unused_reservations()[offering.type, offering.zone]):
                    if code := self.error_in_reply or self.group.shortfall(offering):
                        reply["Errors"].append({**about, "ErrorCode": code, "ErrorMessage": code})
                        break
                    instance = self.world.cloud.add_instance(self.group, offering)
                    self.launched[instance.id] = instance
                    self.tags[instance.id] = {tag["Key"]: tag["Value"] for tag in tags}
                    ids.append(instance.id)
                    left -= 1
                if ids:
                    reply["Instances"].append({**about, "InstanceIds": ids, "InstanceType": offering.type})
        return reply

    def _visible(self):
        purged = self.world.true_time() - _TERMINATED_SECONDS
        return [i for i in self.launched if i not in self.group.unlisted and self.world.lives[i].ended > purged]

    def _existing(self, ids):
        if not set(ids) <= set(self._visible()):
            raise RefusalError("InvalidInstanceID.NotFound")
        return ids

    def _state_of(self, name):
        instance = self.group.instances.get(name)
        return "terminated" if instance is None else "running" if instance.alive else "shutting-down"


def finish_background_reads():
    for thread in threading.enumerate():
        if thread.name == "clusterman-aws-feed":
            thread.join()


def _passes(facts, request):
    filters = request.get("Filters", ())
    if sum(len(each["Values"]) for each in filters) > 200:
        raise RefusalError("FilterLimitExceeded")
    return all(
        each["Name"] in facts and any(fnmatch.fnmatchcase(facts[each["Name"]], value) for value in each["Values"])
        for each in filters
    )
