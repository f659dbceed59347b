"""The S3 files in which Clusterman's Terraform module lists each pool's Spot Fleets."""

import json
from collections.abc import Iterator
from typing import Any, Final

from botocore.exceptions import ClientError

from clusterman.aws.descriptions import Description
from clusterman.aws.session import Session, code_of, reading
from clusterman.errors import ObservationError

_MAX_BYTES: Final = 2**20
_HINT: Final = "fix it, or move it out of the folder"


class FleetFiles:
    """Reads a file again only when it has changed."""

    def __init__(self, session: Session, bucket: str, prefix: str, pool: str) -> None:
        self._session, self._bucket, self._pool = session, bucket, pool
        self._folder = prefix.rstrip("/") + "/" if prefix.rstrip("/") else ""
        self._known: dict[tuple[str, str], list[str]] = {}

    def fleet_ids(self) -> list[str]:
        known = {}
        with reading(f"read s3://{self._bucket}/{self._folder}"):
            for entry in self._list_bucket():
                version = entry["Key"], entry["ETag"]
                known[version] = self._known[version] if version in self._known else self._read(entry)
        self._known = known
        return [fleet_id for ids in known.values() for fleet_id in ids]

    def _list_bucket(self) -> Iterator[Description]:
        paginator = self._session.client("s3").get_paginator("list_objects_v2")
        for page in paginator.paginate(Bucket=self._bucket, Prefix=self._folder):
            # Consoles and Hadoop mark folders with empty objects.
            yield from (entry for entry in page.get("Contents", ()) if entry["Size"] and not entry["Key"].endswith("/"))

    def _read(self, entry: Description) -> list[str]:
        """An invalid file raises ObservationError, because it may name one of the pool's fleets."""
        url = f"s3://{self._bucket}/{entry['Key']}"
        if entry["Size"] > _MAX_BYTES:
            raise ObservationError(f"{url} is over 1 MiB, too large for a list of Spot Fleets; {_HINT}")
        try:
            body = self._session.client("s3").get_object(Bucket=self._bucket, Key=entry["Key"])["Body"].read()
        except ClientError as error:
            if code_of(error) == "NoSuchKey":
                return []
            raise
        try:
            return list(self._pool_fleet_ids(json.loads(body)))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise ObservationError(
                f"{url} is not JSON whose cluster_autoscaling_resources give each Spot Fleet an id and a pool; {_HINT}"
            ) from None

    def _pool_fleet_ids(self, document: Any) -> Iterator[str]:
        for name, resource in document.get("cluster_autoscaling_resources", {}).items():
            if name.startswith("aws_spot_fleet_request") and resource["pool"] == self._pool:
                yield resource["id"].strip()
