"""On-demand prices from the Pricing API, and their cache on disk."""

import logging
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Final
from urllib.parse import urlsplit

import msgspec
import platformdirs
from msgspec import Meta, Struct

from clusterman.aws.session import ONCE, RETRIED, Session
from clusterman.errors import ObservationError

logger = logging.getLogger(__name__)

# Each type takes one call. With more types than this, it is faster to list the whole region.
_FEW_TYPES: Final = 20
_FILTERS: Final = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
# By the start of a region's name. The first match counts. GovCloud has no Pricing API.
_ENDPOINTS: Final = {
    "cn-": "cn-northwest-1",
    "eusc-": "eusc-de-east-1",
    "us-gov-": None,
    "us-iso-": "us-iso-east-1",
    "us-isob-": "us-isob-east-1",
    "us-isof-": "us-isof-south-1",
    "eu-isoe-": "eu-isoe-west-1",
    "eu-": "eu-central-1",
    "ap-": "ap-south-1",
    "": "us-east-1",
}
_CURRENCIES: Final = {"cn-": "CNY", "eusc-": "EUR", "": "USD"}
_AWS_DOMAINS: Final = (".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu", ".aws", ".amazonwebservices.com.cn")
_CACHE_VERSION: Final = 1


def currency_of(region: str) -> str:
    return next(currency for start, currency in _CURRENCIES.items() if region.startswith(start))


def pricing_region_of(region: str) -> str | None:
    return next(endpoint for start, endpoint in _ENDPOINTS.items() if region.startswith(start))


def read_on_demand_prices(session: Session, names: Sequence[str], *, retry: bool) -> dict[str, float]:
    """Returns the hourly Linux price of each type that has one in the region's currency."""
    region = session.region
    if (endpoint := pricing_region_of(region)) is None:
        raise ObservationError(f"AWS has no Pricing API for {region}")
    client = session.client("pricing", RETRIED if retry else ONCE, endpoint)
    if _is_at_aws(client) and not _is_at_aws(session.client("ec2")):
        # The credentials are for an emulator or a gateway, so they are not sent to AWS.
        raise ObservationError("EC2's endpoint is overridden, but Pricing's is not; set AWS_ENDPOINT_URL_PRICING too")
    paginator = client.get_paginator("get_products")

    def read(wanted: Sequence[str], **terms: str) -> Iterator[tuple[str, float]]:
        for choice in [{"instanceType": name} for name in wanted] if len(wanted) <= _FEW_TYPES else [{}]:
            fields = {"regionCode": region, **_FILTERS, **terms, **choice}
            filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in fields.items()]
            for page in paginator.paginate(ServiceCode="AmazonEC2", Filters=filters):
                for item in page["PriceList"]:
                    yield from _prices_in(msgspec.json.decode(item), currency_of(region))

    found = dict(read(names, tenancy="Shared"))
    # Some bare metal types are listed only with dedicated tenancy.
    metal = [name for name in names if ".metal" in name and name not in found]
    found = dict(read(metal, tenancy="Dedicated", productFamily="Compute Instance (bare metal)")) | found
    return {name: found[name] for name in names if name in found}


def _is_at_aws(client: Any) -> bool:
    host = urlsplit(client.meta.endpoint_url).hostname or ""
    return host.endswith(_AWS_DOMAINS)


def _prices_in(item: Mapping[str, Any], currency: str) -> Iterator[tuple[str, float]]:
    name = item["product"]["attributes"].get("instanceType")
    for term in item["terms"].get("OnDemand", {}).values():
        for dimension in term["priceDimensions"].values():
            price = float(dimension["pricePerUnit"].get(currency, 0))
            if name and dimension["unit"] == "Hrs" and 0 < price < math.inf:
                yield name, price


class CachedPrice(Struct, frozen=True, array_like=True):
    read_at: float
    price: Annotated[float, Meta(gt=0)] | None  # None if the API has no price for the type


class PriceCache:
    """One file for each region. If it is damaged or cannot be written, the prices are read from the API again."""

    def __init__(self, region: str) -> None:
        self.path = platformdirs.user_cache_path("clusterman") / f"on-demand-prices-v{_CACHE_VERSION}-{region}.json"

    def read(self) -> dict[str, CachedPrice]:
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=dict[str, CachedPrice])
        except (OSError, ValueError, msgspec.DecodeError) as error:
            logger.debug("not using the price cache %s: %s", self.path, error)
            return {}

    def add(self, prices: Mapping[str, CachedPrice]) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # Other processes use the file too, so it is replaced in one step.
            with tempfile.TemporaryDirectory(dir=self.path.parent) as directory:
                draft = Path(directory, self.path.name)
                draft.write_bytes(msgspec.json.encode({**self.read(), **prices}))
                draft.replace(self.path)
        except OSError as error:
            logger.debug("could not write the price cache %s: %s", self.path, error)
