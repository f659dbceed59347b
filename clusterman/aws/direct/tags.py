"""The tags that say which pool and group an instance belongs to. Running instances carry them: change none."""

from collections.abc import Mapping
from typing import Any, Final

from clusterman.aws import write_tag
from clusterman.aws.ec2 import CORDONED_TAG
from clusterman.core.discovery import DIRECT_PREFIX
from clusterman.core.record import PoolId

CLUSTER: Final = "clusterman:cluster"
POOL: Final = "clusterman:pool"
GROUP: Final = "clusterman:group"
TOKEN: Final = "clusterman:launch-token"
# AWS sets these on the instances that an Auto Scaling group or a Spot Fleet manages.
_OTHER_OWNERS: Final = ("aws:autoscaling:groupName", "aws:ec2spot:fleet-request-id")
_NOT_BORROWED: Final = ("aws:", "clusterman:", CORDONED_TAG, "eks:nodegroup-name")


def pool_tags(pool: PoolId) -> dict[str, str]:
    return {CLUSTER: pool.cluster, POOL: f"{pool.pool}.{pool.scheduler}"}


def launch_tags(pool: PoolId, group_id: str, token: str) -> dict[str, str]:
    name = group_id.removeprefix(DIRECT_PREFIX)
    return {**pool_tags(pool), GROUP: name, TOKEN: token, write_tag.KEY: write_tag.VALUE}


def group_of(tags: Mapping[str, str], pool: PoolId) -> str | None:
    """Returns the id of the pool's direct group that owns an instance with these tags, or None."""
    ours = pool_tags(pool).items() <= tags.items() and not any(key in tags for key in _OTHER_OWNERS)
    return DIRECT_PREFIX + tags[GROUP] if ours and tags.get(GROUP) else None


def can_borrow(key: str) -> bool:
    """Whether a tag of an Auto Scaling group may be copied to an instance that is not in that group."""
    return not key.startswith(_NOT_BORROWED)


def as_filters(tags: Mapping[str, str]) -> list[dict[str, Any]]:
    return [{"Name": f"tag:{key}", "Values": [value]} for key, value in tags.items()]
