"""How a pool's config names its resource groups."""

from collections.abc import Mapping
from typing import Final, Literal

from msgspec import Struct

from clusterman.core.offerings import Market
from clusterman.core.resources import Amounts

# No Auto Scaling group can have such an id, because AWS does not allow a colon in its name.
DIRECT_PREFIX: Final = "ec2:"
# EKS puts these on the Auto Scaling group of a managed node group.
EKS_CLUSTER_TAG: Final = "eks:cluster-name"
EKS_NODE_GROUP_TAG: Final = "eks:nodegroup-name"


class DirectSpec(Struct, frozen=True, kw_only=True):
    """What a direct group launches. Exactly one of `launch_template` and `like_group` is set."""

    name: str = "default"
    launch_template: str | None = None  # a name or an id
    version: str = "$Default"
    like_group: str | None = None
    subnets: tuple[str, ...] = ()
    instance_types: tuple[str, ...] = ("*",)  # names or patterns
    excluded_types: tuple[str, ...] = ()
    markets: tuple[Market, ...] = (Market.ON_DEMAND,)
    tags: Mapping[str, str] = {}
    limits: Amounts = {}

    @property
    def id(self) -> str:
        return DIRECT_PREFIX + self.name


class GroupSelector(Struct, frozen=True):
    """Exactly one of `tag`, `tags`, `names`, `s3` and `direct` is set."""

    tag: str | None = None  # a key whose JSON value names the pool and the cluster
    tags: Mapping[str, str] = {}
    names: tuple[str, ...] = ()
    priority: int = 0
    kind: Literal["asg", "sfr", "fleet", "ec2"] = "asg"
    s3: tuple[str, str] | None = None  # the bucket and prefix of files that list Spot Fleets
    direct: DirectSpec | None = None  # for the kind ec2
    node_groups: tuple[str, ...] = ()  # narrows `tags` to these managed node groups

    def __str__(self) -> str:
        if self.direct:
            return self.direct.id
        if self.node_groups:
            return f"the node group name {', '.join(self.node_groups)} in EKS cluster {self.tags[EKS_CLUSTER_TAG]}"
        if self.s3:
            return f"an entry under s3://{'/'.join(self.s3)}"
        if self.tag:
            return f"the tag {self.tag}"
        return ", ".join(self.names) or "the tags " + ", ".join(f"{key}={value}" for key, value in self.tags.items())
