"""A moto server, and a proxy in front of it that logs calls and can make them fail."""

import http.client
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import boto3

from tests.support.lab.processes import free_port, wait_for

REGION = "us-west-2"
ENVIRONMENT = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing", "AWS_EC2_METADATA_DISABLED": "true"}
TAG = "puppet:role::paasta"
POOL_TAGS = {TAG: json.dumps({"pool": "default", "paasta_cluster": "lab"})}


def reply(action, body):
    return 200, f"<{action}Response><{action}Result>{body}</{action}Result></{action}Response>"


def error_reply(code, status=400):
    return status, f"<ErrorResponse><Error><Code>{code}</Code><Message>{code}</Message></Error></ErrorResponse>"


def ec2_error_reply(code, status=400):
    return status, f"<Response><Errors><Error><Code>{code}</Code><Message>{code}</Message></Error></Errors></Response>"


def is_fleet(name):
    return name.startswith(("sfr-", "fleet-"))


def fleet_instances(ec2, fleet_id):
    if fleet_id.startswith("sfr-"):
        listed = ec2.describe_spot_fleet_instances(SpotFleetRequestId=fleet_id)
    else:
        listed = ec2.describe_fleet_instances(FleetId=fleet_id)
    return sorted(instance["InstanceId"] for instance in listed["ActiveInstances"])


def direct_instances(ec2, name="default"):
    """The running instances of a direct group."""
    filters = [
        {"Name": "tag:clusterman:group", "Values": [name]},
        {"Name": "instance-state-name", "Values": ["running"]},
    ]
    return [each for found in ec2.describe_instances(Filters=filters)["Reservations"] for each in found["Instances"]]


def _tagging(resource, tags):
    listed = [{"Key": key, "Value": value} for key, value in (POOL_TAGS if tags is None else tags).items()]
    return {"TagSpecifications": [{"ResourceType": resource, "Tags": listed}]} if listed else {}


class Proxy(ThreadingHTTPServer):
    """`spoil[action]` receives the call's parameters, and returns None, a (status, body) or "lose the reply"."""

    daemon_threads = True

    def __init__(self, moto_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.moto_port, self.url = moto_port, f"http://127.0.0.1:{self.server_port}"
        self.calls, self.spoil = [], {}  # a call is (action, parameters, monotonic time)
        self.ever_called = set()  # as IAM names them
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def actions(self):
        return [call[0] for call in self.calls]

    def beyond_the_iam_policy(self):
        policy = json.loads((Path(__file__).parents[3] / "deploy/iam-policy.json").read_text())
        return self.ever_called - {action for statement in policy["Statement"] for action in statement["Action"]}

    def writes(self):
        return [action for action in self.actions() if not action.startswith(("Describe", "List", "Get"))]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        parameters = dict(parse_qsl(body.decode()))
        action = parameters.get("Action") or self.headers.get("X-Amz-Target", "").rpartition(".")[2]
        self._forward(action, parameters, body)

    def do_GET(self):
        """S3 and EKS are read this way."""
        url = urlsplit(self.path)
        parameters = {"Path": url.path, **dict(parse_qsl(url.query))}
        if "/node-groups/" in url.path:
            return self._forward("DescribeNodegroup", parameters, None)
        return self._forward("ListBucket" if "list-type" in parameters else "GetObject", parameters, None)

    def _forward(self, action, parameters, body):
        self.server.calls.append((action, parameters, time.monotonic()))
        self.server.ever_called.add(f"{self.headers['Authorization'].split('/')[3]}:{action}")
        reply = self.server.spoil.get(action, lambda parameters: None)(parameters)
        if reply is None and action == "GetProducts":
            reply = 200, '{"PriceList": []}'  # moto has no Pricing API
        if isinstance(reply, tuple):
            status, data = reply[0], reply[1].encode()
        else:
            moto = http.client.HTTPConnection("127.0.0.1", self.server.moto_port, timeout=120)
            moto.request(self.command, self.path, body, dict(self.headers))
            response = moto.getresponse()
            status, data = response.status, response.read()
            moto.close()
        if reply != "lose the reply":
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *arguments):
        pass


class Aws:
    def __init__(self, processes):
        self._port = free_port()
        processes.start("moto", sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self._port)
        self.url, self.door = f"http://127.0.0.1:{self._port}", Proxy(self._port)
        session = boto3.Session("testing", "testing", region_name=REGION)
        self.autoscaling = session.client("autoscaling", endpoint_url=self.url)
        self.ec2 = session.client("ec2", endpoint_url=self.url)
        self.s3 = session.client("s3", endpoint_url=self.url)
        wait_for(lambda: processes.check() or self._reset(), "moto")

    def reset(self):
        assert self._reset()
        self.door.calls.clear()
        self.door.spoil.clear()

    def _reset(self):
        try:
            moto = http.client.HTTPConnection("127.0.0.1", self._port, timeout=30)
            moto.request("POST", "/moto-api/reset")
            return moto.getresponse().status == 200
        except ConnectionError:
            return False

    def add_group(self, name, desired=0, *, instance_type="m5.xlarge", tags=None, **settings):
        data = {"ImageId": "ami-1e749f67", "InstanceType": instance_type}
        self.ec2.create_launch_template(LaunchTemplateName=f"{name}-template", LaunchTemplateData=data)
        tags = POOL_TAGS if tags is None else tags
        if "MixedInstancesPolicy" not in settings:
            settings["LaunchTemplate"] = {"LaunchTemplateName": f"{name}-template", "Version": "$Latest"}
        self.autoscaling.create_auto_scaling_group(
            AutoScalingGroupName=name,
            DesiredCapacity=desired,
            Tags=[{"Key": key, "Value": value, "PropagateAtLaunch": False} for key, value in tags.items()],
            **{"MinSize": 0, "MaxSize": 200, "AvailabilityZones": [f"{REGION}a"], **settings},
        )
        return self.instances(name)

    def add_spot_fleet(self, target=0, *, weights=None, tags=None, tags_on="instance", **specification):
        """Returns its id. `weights` is by instance type. The tags go on instances, or on "spot-fleet-request"."""
        tagging = _tagging(tags_on, tags)
        on_instances = tagging if tags_on == "instance" else {}
        specifications = [
            {
                "ImageId": "ami-1e749f67",
                "InstanceType": name,
                "WeightedCapacity": weight,
                **on_instances,
                **specification,
            }
            for name, weight in (weights or {"m5.xlarge": 1}).items()
        ]
        config = {
            "IamFleetRole": "arn:aws:iam::123456789012:role/fleet",
            "AllocationStrategy": "diversified" if len(specifications) > 1 else "lowestPrice",
            "TargetCapacity": target,
            "LaunchSpecifications": specifications,
            **({} if on_instances else tagging),
        }
        return self.ec2.request_spot_fleet(SpotFleetRequestConfig=config)["SpotFleetRequestId"]

    def add_ec2_fleet(self, target=0, *, overrides=(), tags=None, capacity=None, **settings):
        """Returns its id. moto cannot modify it."""
        data = {"ImageId": "ami-1e749f67", "InstanceType": "m5.xlarge"}
        name = f"fleet-template-{len(self.ec2.describe_launch_templates()['LaunchTemplates'])}"
        self.ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)
        template = {"LaunchTemplateName": name, "Version": "1"}
        return self.ec2.create_fleet(
            LaunchTemplateConfigs=[{"LaunchTemplateSpecification": template, "Overrides": list(overrides)}],
            TargetCapacitySpecification={
                "TotalTargetCapacity": target,
                "DefaultTargetCapacityType": "spot",
                **(capacity or {}),
            },
            **_tagging("fleet", tags),
            **settings,
        )["FleetId"]

    def add_launch_template(self, name="nodes", architecture="x86_64", **data):
        """Returns the `ec2` entry of a pool file that launches from it, in three zones."""
        images = self.ec2.describe_images(Owners=["amazon"])["Images"]
        image = next(each["ImageId"] for each in images if each["Architecture"] == architecture)
        self.ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData={"ImageId": image, **data})
        subnets = {each["AvailabilityZone"]: each["SubnetId"] for each in self.ec2.describe_subnets()["Subnets"]}
        return {"launch_template": name, "subnets": [subnets[REGION + letter] for letter in "abc"]}

    def group(self, name):
        return self.autoscaling.describe_auto_scaling_groups(AutoScalingGroupNames=[name])["AutoScalingGroups"][0]

    def desired(self, name="workers"):
        if name.startswith("sfr-"):
            (fleet,) = self.ec2.describe_spot_fleet_requests(SpotFleetRequestIds=[name])["SpotFleetRequestConfigs"]
            return fleet["SpotFleetRequestConfig"]["TargetCapacity"]
        return self.group(name)["DesiredCapacity"]

    def instances(self, name="workers"):
        if is_fleet(name):
            return fleet_instances(self.ec2, name)
        return sorted(instance["InstanceId"] for instance in self.group(name)["Instances"])

    def close(self):
        self.door.shutdown()
        self.door.server_close()
