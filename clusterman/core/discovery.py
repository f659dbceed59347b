"""How a pool's config names its resource groups."""

from collections.abc import Mapping

from msgspec import Struct


class GroupSelector(Struct, frozen=True):
    """Exactly one of `tag`, `tags` and `names` is set."""

    tag: str | None = None  # a key whose JSON value names the pool and the cluster
    tags: Mapping[str, str] = {}
    names: tuple[str, ...] = ()
    priority: int = 0

    def __str__(self) -> str:
        if self.tag:
            return f"the tag {self.tag}"
        return ", ".join(self.names) or "the tags " + ", ".join(f"{key}={value}" for key, value in self.tags.items())
