"""How a pool's config names its resource groups."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct


class GroupSelector(Struct, frozen=True):
    """Exactly one of `tag`, `tags`, `names` and `s3` is set."""

    tag: str | None = None  # a key whose JSON value names the pool and the cluster
    tags: Mapping[str, str] = {}
    names: tuple[str, ...] = ()
    priority: int = 0
    kind: Literal["asg", "sfr", "fleet"] = "asg"
    s3: tuple[str, str] | None = None  # the bucket and prefix of files that list Spot Fleets

    def __str__(self) -> str:
        if self.s3:
            return f"an entry under s3://{'/'.join(self.s3)}"
        if self.tag:
            return f"the tag {self.tag}"
        return ", ".join(self.names) or "the tags " + ", ".join(f"{key}={value}" for key, value in self.tags.items())
