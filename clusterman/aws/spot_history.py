"""Reads EC2's history of spot prices."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Final

from clusterman.aws.session import Session, reading
from clusterman.errors import ObservationError

_PRODUCTS: Final = ["Linux/UNIX", "Linux/UNIX (Amazon VPC)"]


def spot_price_history(
    session: Session, types: Collection[str], start: float, end: float
) -> list[tuple[float, str, str, float]]:
    """Returns each change as (time, type, zone, price), oldest first. The first may be from before `start`."""
    if not types:
        return []  # AWS treats an empty list as all types
    with reading("read the spot prices"):
        pages = (
            session.client("ec2")
            .get_paginator("describe_spot_price_history")
            .paginate(
                InstanceTypes=sorted(types),
                ProductDescriptions=_PRODUCTS,
                StartTime=datetime.fromtimestamp(start, UTC),
                EndTime=datetime.fromtimestamp(end, UTC),
            )
        )
        entries = [entry for page in pages for entry in page.get("SpotPriceHistory", ())]
    try:
        return sorted(
            {
                (e["Timestamp"].timestamp(), e["InstanceType"], e["AvailabilityZone"], float(e["SpotPrice"]))
                for e in entries
            }
        )
    except (KeyError, ValueError) as error:
        raise ObservationError(f"could not read the spot prices: an entry is malformed ({error})") from error
