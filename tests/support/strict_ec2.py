"""A fake EC2 on the simulator, stricter about fleets than moto. botocore validates each request, but sends none."""

import functools
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import SimpleNamespace

import boto3
from botocore import xform_name
from botocore.exceptions import EndpointConnectionError, ReadTimeoutError

from clusterman import Autoscaler, PoolManager
from clusterman.aws.batching import Batcher
from clusterman.aws.cloud import AwsCloud
from clusterman.core.discovery import GroupSelector
from clusterman.errors import ClustermanError, UnconfirmedError
from clusterman.simulator.cloud import SimulatedGroup
from tests.support.lab.aws import REGION

PAGE = 4


class RefusalError(Exception):
    pass


@dataclass
class StrictFleet:
    group: SimulatedGroup
    state: str = "active"
    type: str = "maintain"
    seconds: float = 25  # how long a change takes
    hidden_seconds: float = 0  # how long a change in progress stays invisible
    on_demand: set[str] = field(default_factory=set)
    activity: str = "fulfilled"
    history: list = field(default_factory=list)
    offers: list | None = None
    shows_at: float = 0


@functools.cache
def _client():
    def keep(params, context, **_):
        context["given"] = dict(params)

    client = boto3.Session("testing", "testing", region_name=REGION).client("ec2", endpoint_url="http://127.0.0.1:9")
    client.meta.events.register("before-parameter-build.ec2", keep)
    client.meta.events.register("before-call.ec2", lambda model, context, **_: client.answer(model, context["given"]))
    return client


class StrictEc2:
    """Stands in for a Session. Inject faults with botocore's method names, such as describe_tags."""

    region = REGION

    def __init__(self, world, kind):
        self.world, self.kind, self.fleets = world, kind, {}
        self.calls, self.changes, self.refused, self.spot_prices = Counter(), [], [], {}

    def add_fleet(self, nodes=0, group=None, **settings):
        fleet_id = f"{self.kind}-{len(self.fleets):08x}-0000-0000-0000-000000000000"
        # Terminated instances stay in the fleet's list for a while.
        group = {"shields_new_instances": True, "terminate_seconds": 200, **(group or {})}
        fleet = self.fleets[fleet_id] = StrictFleet(self.world.add_group(fleet_id, nodes, **group), **settings)
        return fleet

    def cancel(self, fleet):
        fleet.state = "cancelled_running" if self.kind == "sfr" else "deleted_running"
        fleet.group.launch_suspended = True

    batcher = Batcher(lambda error: False)

    def cloud(self, on_demand_prices=None):
        selectors = [GroupSelector(tags={"pool": "default"}, kind=self.kind)]
        return AwsCloud(self, self.world.pool, selectors, on_demand_prices or {}, self.world.now, self.world.monotonic)

    def autoscaler(self, policy, signal=None):
        """Call it again to simulate a restart."""
        manager = PoolManager(self.cloud(), self.world.cluster, self.world)
        return Autoscaler(self.world.pool, policy, manager, self.world.store, signal=signal)

    def client(self, service, limits=None, region=None):
        if service == "pricing":
            raise EndpointConnectionError(endpoint_url="strict")
        _client().answer = self._answer
        return _client()

    def _answer(self, model, request):
        name = xform_name(model.name)
        self.calls[name] += 1
        try:
            if name.startswith("describe"):
                self._read(name)
                return SimpleNamespace(status_code=200), getattr(self, name)(**request)
            with self.world.faults.write(name):
                reply = getattr(self, name)(**request)
        except UnconfirmedError:
            raise ReadTimeoutError(endpoint_url="strict") from None
        except (ClustermanError, RefusalError) as error:
            code = str(error) if isinstance(error, RefusalError) else "RequestLimitExceeded"
            self.refused.append(code)
            status = 503 if code == "RequestLimitExceeded" else 400
            reply = {"Error": {"Code": code, "Message": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
            return SimpleNamespace(status_code=status), reply
        return SimpleNamespace(status_code=200), reply

    def _read(self, name):
        self.world.faults.read(name)

    def modify(self, fleet_id, target, keeps_surplus=True):
        fleet = self._fleet(fleet_id)
        if (fleet.state, fleet.type) != ("active", "maintain"):
            raise RefusalError("FleetNotInModifiableState")
        if target < len(fleet.on_demand):
            raise RefusalError("InvalidParameterValue")

        def take_effect():
            if fleet.state == "modifying":
                fleet.state, fleet.group.desired = "active", target
                for instance in () if keeps_surplus else fleet.group.alive:
                    self.world.cloud.change(instance.id, shielded=False)

        self.changes.append(target)
        fleet.state, fleet.shows_at = "modifying", self.world.true_time() + fleet.hidden_seconds
        self.world.at(self.world.true_time() + fleet.seconds, take_effect)
        if not fleet.seconds:
            self.world.tick()
        return {"Return": True}

    def modify_spot_fleet_request(self, **request):
        keeps = request.get("ExcessCapacityTerminationPolicy") == "noTermination"
        return self.modify(request["SpotFleetRequestId"], request["TargetCapacity"], keeps)

    def modify_fleet(self, **request):
        keeps = request.get("ExcessCapacityTerminationPolicy") == "no-termination"
        return self.modify(request["FleetId"], request["TargetCapacitySpecification"]["TotalTargetCapacity"], keeps)

    def terminate_instances(self, **request):
        for group, instance in self._instances(request["InstanceIds"]):
            self.world.cloud.terminate(group.id, instance.id, decrement=False)
        return {}

    def describe_spot_fleet_requests(self, **request):
        described = [
            {
                "SpotFleetRequestId": fleet.group.id,
                "SpotFleetRequestState": self._state(fleet),
                "SpotFleetRequestConfig": {
                    "TargetCapacity": fleet.group.desired,
                    "OnDemandTargetCapacity": len(fleet.on_demand),
                    **self._config(fleet),
                },
                **self._status(fleet),
            }
            for fleet in map(self._fleet, request.get("SpotFleetRequestIds", self.fleets))
        ]
        return _page("SpotFleetRequestConfigs", described, request)

    def describe_fleets(self, **request):
        described = [
            {
                "FleetId": fleet.group.id,
                "FleetState": self._state(fleet),
                "TargetCapacitySpecification": {
                    "TotalTargetCapacity": fleet.group.desired,
                    "OnDemandTargetCapacity": len(fleet.on_demand),
                    "DefaultTargetCapacityType": "spot",
                },
                **self._config(fleet),
                **self._status(fleet),
            }
            for fleet in map(self._fleet, request.get("FleetIds", self.fleets))
        ]
        return _page("Fleets", described, request)

    def describe_fleet_instances(self, **request):
        instances = self._named(request).group.instances.values()
        return _page("ActiveInstances", [{"InstanceId": i.id, "InstanceType": i.type} for i in instances], request)

    def describe_fleet_history(self, **request):
        return _page("HistoryRecords", self._named(request).history, request)

    describe_spot_fleet_instances = describe_fleet_instances
    describe_spot_fleet_request_history = describe_fleet_history

    def describe_instances(self, **request):
        filters = {entry["Name"]: entry["Values"] for entry in request.get("Filters", ())}
        filters.setdefault("instance-id", request.get("InstanceIds"))
        assert sum(map(len, filters.values())) <= 200
        described = [
            {
                "InstanceId": instance.id,
                "LaunchTime": moment(instance.launched),
                "PrivateIpAddress": instance.address,
                "Placement": {"AvailabilityZone": instance.zone},
                **({} if instance.id in self.fleets[group.id].on_demand else {"InstanceLifecycle": "spot"}),
            }
            for group, instance in self._instances(filters["instance-id"])
            if ("running" if instance.alive else "terminated")
            in filters.get("instance-state-name", ("running", "terminated"))
        ]
        return {"Reservations": [{"Instances": described}]}

    def describe_availability_zones(self, **request):
        zones = ({"ZoneName": REGION + letter, "ZoneId": f"usw2-az{n}"} for n, letter in enumerate("bac", 1))
        return {"AvailabilityZones": list(zones)}

    def describe_tags(self, **request):
        stale = [i.id for fleet in self.fleets.values() for i in fleet.group.alive if i.stale]
        return {"Tags": [{"ResourceId": i, "Key": "clusterman:is_stale", "Value": "True"} for i in stale]}

    def describe_instance_types(self, **request):
        size = {"VCpuInfo": {"DefaultVCpus": 4}, "MemoryInfo": {"SizeInMiB": 16384}}
        return {"InstanceTypes": [{"InstanceType": name, **size} for name in request["InstanceTypes"]]}

    def describe_spot_price_history(self, **request):
        entries = [
            {"Timestamp": moment(time), "InstanceType": name, "AvailabilityZone": zone, "SpotPrice": price}
            for (time, name, zone), price in sorted(self.spot_prices.items(), reverse=True)
            if name in request["InstanceTypes"]
        ]
        return _page("SpotPriceHistory", entries, request)

    def _fleet(self, fleet_id):
        if fleet_id not in self.fleets:
            raise RefusalError(
                "InvalidSpotFleetRequestId.NotFound" if self.kind == "sfr" else "InvalidFleetId.NotFound"
            )
        return self.fleets[fleet_id]

    def _named(self, request):
        return self._fleet(request.get("FleetId") or request["SpotFleetRequestId"])

    def _instances(self, ids):
        groups = [fleet.group for fleet in self.fleets.values()]
        return [(group, group.instances[i]) for group in groups for i in ids if i in group.instances]

    def _state(self, fleet):
        return "active" if fleet.state == "modifying" and self.world.true_time() < fleet.shows_at else fleet.state

    @staticmethod
    def _config(fleet):
        group = fleet.group
        offers = fleet.offers or [
            {"InstanceType": group.instance_type, "WeightedCapacity": float(group.weight), "AvailabilityZone": zone}
            for zone in group.zones
        ]
        return {"Type": fleet.type, "LaunchTemplateConfigs": [{"Overrides": offers}]}

    @staticmethod
    def _status(fleet):
        activity = "error" if fleet.group.last_failure else fleet.activity
        return {"ActivityStatus": activity, "Tags": [{"Key": "pool", "Value": "default"}]}


def moment(time):
    return datetime.fromtimestamp(time, UTC)


def _page(key, items, request):
    start = int(request.get("NextToken", 0))
    return {key: items[start : start + PAGE], **({"NextToken": str(start + PAGE)} if items[start + PAGE :] else {})}
