"""Staged replies of AWS, for what moto lacks. botocore validates each request, but sends none."""

import functools
import json
import threading
from types import SimpleNamespace

import boto3
from botocore import xform_name

from tests.support.lab.aws import REGION

_answering = threading.local()


class RefusedError(Exception):
    """Its argument is AWS's error code."""


@functools.cache
def _client(service):
    def keep(params, context, **_):
        context["given"] = dict(params)

    session = boto3.Session("testing", "testing", region_name=REGION)
    client = session.client(service, endpoint_url="http://127.0.0.1:9")
    client.meta.events.register("before-parameter-build", keep)
    client.meta.events.register("before-call", lambda model, context, **_: _answering.aws.answer(model, context))
    return client


class StagedAws:
    """Stands in for a Session. `replies` has a reply, or a function of the request, by botocore's method name."""

    def __init__(self, region=REGION, **replies):
        self.region, self.replies, self.calls, self.regions = region, replies, [], {}

    def client(self, service, limits=None, region=None):
        _answering.aws, self.regions[service] = self, region
        return _client(service)

    def requests(self, name):
        return [request for called, request in self.calls if called == name]

    def answer(self, model, context):
        name, request = xform_name(model.name), context["given"]
        self.calls.append((name, request))
        try:
            reply = self.replies.get(name, refuse("AccessDenied"))
            return SimpleNamespace(status_code=200), reply(**request) if callable(reply) else reply
        except RefusedError as error:
            return SimpleNamespace(status_code=400), {"Error": {"Code": str(error), "Message": str(error)}}


def refuse(code):
    def reply(**request):
        raise RefusedError(code)

    return reply


def product(name, price, currency="USD", unit="Hrs"):
    """An item of the Pricing API."""
    dimension = {"unit": unit, "pricePerUnit": {currency: str(price)}}
    terms = {"OnDemand": {"A.B": {"priceDimensions": {"A.B.C": dimension}}}}
    return json.dumps({"product": {"attributes": {"instanceType": name}}, "terms": terms})


def price_list(prices, currency="USD"):
    """Answers GetProducts from prices by type, in pages of 100."""

    def reply(**request):
        wanted = {each["Field"]: each["Value"] for each in request["Filters"]}.get("instanceType")
        items = [product(name, price, currency) for name, price in prices.items() if wanted in (None, name)]
        start = int(request.get("NextToken", 0))
        more = {"NextToken": str(start + 100)} if items[start + 100 :] else {}
        return {"PriceList": items[start : start + 100], **more}

    return reply


def type_entry(name, vcpus=4, mib=16384, interfaces=4, addresses=15, architecture="x86_64", **more):
    """An item of DescribeInstanceTypes."""
    return {
        "InstanceType": name,
        "VCpuInfo": {"DefaultVCpus": vcpus},
        "MemoryInfo": {"SizeInMiB": mib},
        "ProcessorInfo": {"SupportedArchitectures": [architecture]},
        "NetworkInfo": {"MaximumNetworkInterfaces": interfaces, "Ipv4AddressesPerInterface": addresses},
        "SupportedUsageClasses": ["on-demand", "spot"],
        **more,
    }
