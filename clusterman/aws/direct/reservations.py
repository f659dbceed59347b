"""Unused instances in the account's open capacity reservations."""

import logging
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, Final

from clusterman.aws.context import CloudContext
from clusterman.aws.session import AWS_ERRORS, ONCE, is_unimplemented

logger = logging.getLogger(__name__)

_VALID_SECONDS: Final = 60
_WITHOUT_ANY_SECONDS: Final = 600
_FILTERS: Final = {
    "state": "active",
    "instance-match-criteria": "open",
    "instance-platform": "Linux/UNIX",
    "tenancy": "default",
}


class Reservations:
    """A failed read causes no doubt: AWS uses an open reservation whether or not we know of it."""

    def __init__(self, context: CloudContext) -> None:
        self._context = context
        self.unused: Mapping[tuple[str, str], int] = {}  # by type and zone
        self._any = False
        self._read_at = -math.inf

    def refresh(self) -> None:
        now = self._context.elapsed()
        if now - self._read_at >= (_VALID_SECONDS if self._any else _WITHOUT_ANY_SECONDS):
            self._read_at = now
            if self._context.reads.doubt_after("list the capacity reservations", self._read):
                self.unused = {}

    def expire(self) -> None:
        """A launch or a termination may have changed the counts."""
        if self._any:
            self._read_at = -math.inf

    def _read(self) -> None:
        client = self._context.session.client("ec2", ONCE)
        filters: Any = [{"Name": name, "Values": [value]} for name, value in _FILTERS.items()]
        try:
            pages = list(client.get_paginator("describe_capacity_reservations").paginate(Filters=filters))
        except AWS_ERRORS as error:
            if not is_unimplemented(error, client.meta.endpoint_url):
                raise
            logger.info("%s does not implement capacity reservations, so none is assumed", client.meta.endpoint_url)
            pages, self._read_at = [], math.inf
        unused: Counter[tuple[str, str]] = Counter()
        for entry in (entry for page in pages for entry in page.get("CapacityReservations", ())):
            # An on-demand launch cannot use a capacity block or an interruptible reservation.
            if entry.get("ReservationType", "default") == "default" and not entry.get("Interruptible"):
                unused[entry["InstanceType"], entry["AvailabilityZone"]] += entry["AvailableInstanceCount"]
        self.unused, self._any = +unused, bool(unused)
