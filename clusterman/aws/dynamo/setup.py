"""Checks the AWS account, and creates the tables."""

from collections.abc import Iterator
from typing import Any, Final

from clusterman.aws.dynamo import layout
from clusterman.aws.dynamo.requests import Tables, unusable
from clusterman.aws.session import Session, code_of, reading
from clusterman.core.metrics import MetricType
from clusterman.errors import ConfigError, StorageError

_Keys = dict[str, str]  # the hash key's name and type, then the range key's
_STATE_KEYS: Final = {"state": "S", "entity": "S"}
_METRIC_KEYS: Final = {"key": "S", "timestamp": "N"}
_INDEX_KEYS: Final = {"gsi_partition": "N", "app_timestamp": "S"}


def check_account(session: Session, expected: str) -> None:
    """Every account's tables have the same names, so a write with the wrong credentials would seem to work."""
    with reading("find the AWS account of these credentials, so nothing was changed", StorageError):
        actual = session.client("sts").get_caller_identity()["Account"]
    if actual != expected:
        raise ConfigError(
            f"the credentials are for AWS account {actual} and the cluster's aws_account_number is {expected}, "
            "so nothing was changed; set AWS_PROFILE to that account's profile"
        )


def create_tables(tables: Tables) -> Iterator[tuple[str, str]]:
    """Returns each table's name, and what was done or found."""
    wanted: list[tuple[str, _Keys, _Keys]] = [(tables.state_table, _STATE_KEYS, {})]
    wanted += [(layout.table_of(k), _METRIC_KEYS, _INDEX_KEYS if k is MetricType.APP else {}) for k in MetricType]
    for table, keys, index in wanted:
        client = tables.session_for(table).client("dynamodb")
        with reading(f"set up the DynamoDB table {table}", StorageError):
            created = _description(client, table) is None and _create(client, table, keys, index)
            client.get_waiter("table_exists").wait(TableName=table, WaiterConfig={"Delay": 2, "MaxAttempts": 60})
            _check(table, _description(client, table), keys, index)
            note = _turn_on_expiry(client, table)
        yield table, "created" if created else f"already there{note}"


def _description(client: Any, table: str) -> Any:
    try:
        return client.describe_table(TableName=table)["Table"]
    except client.exceptions.ResourceNotFoundException:
        return None


def _create(client: Any, table: str, keys: _Keys, index: _Keys) -> bool:
    lookup = {"IndexName": layout.INDEX, "Projection": {"ProjectionType": "KEYS_ONLY"}}
    try:
        client.create_table(
            TableName=table,
            KeySchema=_schema(keys),
            AttributeDefinitions=[{"AttributeName": n, "AttributeType": kind} for n, kind in (keys | index).items()],
            BillingMode="PAY_PER_REQUEST",
            **({"GlobalSecondaryIndexes": [{**lookup, "KeySchema": _schema(index)}]} if index else {}),
        )
    except client.exceptions.ClientError as error:
        if code_of(error) != "ResourceInUseException":  # somebody else has just created it
            raise
        return False
    return True


def _schema(keys: _Keys) -> list[dict[str, str]]:
    return [{"AttributeName": name, "KeyType": role} for name, role in zip(keys, ("HASH", "RANGE"), strict=True)]


def _check(table: str, description: Any, keys: _Keys, index: _Keys) -> None:
    types = {each["AttributeName"]: each["AttributeType"] for each in description["AttributeDefinitions"]}

    def has(part: Any, wanted: _Keys) -> bool:
        return part["KeySchema"] == _schema(wanted) and wanted.items() <= types.items()

    def shown(wanted: _Keys) -> str:
        return " and ".join(f"{name} ({kind})" for name, kind in wanted.items())

    if not has(description, keys):
        raise unusable(table, f"its keys are not {shown(keys)}; it was not changed, so replace it or use another table")
    indexes = description.get("GlobalSecondaryIndexes", ())
    if index and not any(each["IndexName"] == layout.INDEX and has(each, index) for each in indexes):
        raise unusable(table, f"regex metrics need its global index {layout.INDEX}; add that, on {shown(index)}")


def _turn_on_expiry(client: Any, table: str) -> str:
    expiry = client.describe_time_to_live(TableName=table)["TimeToLiveDescription"]
    if expiry["TimeToLiveStatus"] in ("ENABLED", "ENABLING"):
        return "" if expiry["AttributeName"] == layout.EXPIRY else f"; its TTL is not on {layout.EXPIRY}"
    if client.scan(TableName=table, Limit=1)["Items"]:
        return f"; its TTL on {layout.EXPIRY} is off, and stays off because turning it on deletes old items"
    specification = {"Enabled": True, "AttributeName": layout.EXPIRY}
    client.update_time_to_live(TableName=table, TimeToLiveSpecification=specification)
    return "; its TTL is now on"
