"""The S3 files in which Clusterman's Terraform module lists each pool's Spot Fleets."""

import json
from collections.abc import Iterator
from typing import Any, Final

from botocore.exceptions import ClientError

from clusterman.aws.descriptions import Description
from clusterman.aws.reads import Reads
from clusterman.aws.session import Session, code_of
from clusterman.errors import ObservationError

_MAX_BYTES: Final = 2**20
_HINT: Final = "fix it, or move it out of the folder"


class FleetFiles:
    """Reads a file again only when it has changed. A file that cannot be read keeps its last known content."""

    def __init__(self, session: Session, reads: Reads, bucket: str, prefix: str, pool: str) -> None:
        self._session, self._reads, self._bucket, self._pool = session, reads, bucket, pool
        self._folder = prefix.rstrip("/") + "/" if prefix.rstrip("/") else ""
        self._files: dict[str, tuple[str, list[tuple[str, bool]]]] = {}  # the ETag and the content, by key
        self.was_read = False  # whether all files have been read at least once

    def load(self, *, patient: bool) -> str | None:
        """Returns a doubt if the folder or a file could not be read."""
        try:
            self._reads.run(f"read s3://{self._bucket}/{self._folder}", self._load, patient=patient)
        except ObservationError as error:
            return str(error)
        return None

    def fleets(self) -> list[tuple[str, bool]]:
        """Returns each fleet's id, and whether it belongs to our pool."""
        return [fleet for _, content in self._files.values() for fleet in content]

    def _load(self) -> None:
        entries = {entry["Key"]: entry for entry in self._list_bucket()}
        self._files = {key: file for key, file in self._files.items() if key in entries}
        errors: list[Exception] = []
        for key, entry in entries.items():
            if key not in self._files or self._files[key][0] != entry["ETag"]:
                try:
                    self._files = self._files | {key: (entry["ETag"], self._read(entry))}
                except (ObservationError, ClientError) as error:
                    errors.append(error)
        if errors:
            raise errors[0]
        self.was_read = True

    def _list_bucket(self) -> Iterator[Description]:
        paginator = self._session.client("s3").get_paginator("list_objects_v2")
        for page in paginator.paginate(Bucket=self._bucket, Prefix=self._folder):
            # Consoles and Hadoop mark folders with empty objects.
            yield from (entry for entry in page.get("Contents", ()) if entry["Size"] and not entry["Key"].endswith("/"))

    def _read(self, entry: Description) -> list[tuple[str, bool]]:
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
            return list(_fleets_in(json.loads(body), self._pool))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise ObservationError(
                f"{url} is not JSON whose cluster_autoscaling_resources give each Spot Fleet an id and a pool; {_HINT}"
            ) from None


def _fleets_in(document: Any, pool: str) -> Iterator[tuple[str, bool]]:
    for name, resource in document.get("cluster_autoscaling_resources", {}).items():
        if name.startswith("aws_spot_fleet_request"):
            ours = resource["pool"] == pool
            yield resource["id"].strip() if ours else str(resource.get("id")), ours
