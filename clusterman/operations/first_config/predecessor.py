"""The cluster's Cluster Autoscaler: its flags, the groups that it discovers, and their priorities."""

import re
from collections.abc import Mapping, Sequence

import msgspec

from clusterman.config.documents import parse_document
from clusterman.config.locating import choices
from clusterman.core.wording import some
from clusterman.errors import ConfigError
from clusterman.kubernetes.api import Api, ApiError
from clusterman.kubernetes.cluster_autoscaler import (
    PRIORITIES,
    ClusterAutoscaler,
    deployed_autoscalers,
    expander_priorities,
)


def find_predecessor(api: Api, wanted: str | None, warnings: list[str]) -> ClusterAutoscaler | None:
    """One that has been scaled to zero counts only if no other runs."""
    try:
        deployed = {each.key: each for each in deployed_autoscalers(api)}
    except ApiError as error:
        if wanted:
            raise ConfigError(f"--cluster-autoscaler: {error}") from None
        warnings.append(f"Cluster Autoscaler's flags, if it runs, are not carried over: {error}")
        return None
    if wanted:
        if wanted not in deployed:
            known = choices(wanted, list(deployed), "Deployments") if deployed else "no Deployment runs it"
            raise ConfigError(f"--cluster-autoscaler: there is no {wanted}; {known}")
        return deployed[wanted]
    found = [each for each in deployed.values() if each.running] or list(deployed.values())
    if len(found) > 1:
        names = some([each.key for each in found], 10)
        raise ConfigError(f"several Deployments run Cluster Autoscaler ({names}); choose one with --cluster-autoscaler")
    return found[0] if found else None


def names_groups(autoscaler: ClusterAutoscaler) -> bool:
    """Whether its flags show which groups it scales. They do not if a value comes from a Secret or a ConfigMap."""
    values = [*autoscaler.flags.get("nodes", ()), *autoscaler.flags.get("node-group-auto-discovery", ())]
    return bool(values) and not any("$" in value for value in values)


def static_limits(autoscaler: ClusterAutoscaler) -> dict[str, tuple[int, int]]:
    """From `--nodes=MIN:MAX:NAME`."""
    found = (re.fullmatch(r"(\d{1,9}):(\d{1,9}):(.+)", value) for value in autoscaler.flags.get("nodes", ()))
    return {match[3]: (int(match[1]), int(match[2])) for match in found if match}


def discovers(autoscaler: ClusterAutoscaler, name: str, tags: Mapping[str, str]) -> bool:
    """A group needs all the tags of one `asg:tag=KEY,KEY=VALUE`. A key with no value matches any value."""
    for spec in autoscaler.flags.get("node-group-auto-discovery", ()):
        wanted = (entry.partition("=") for entry in spec.removeprefix("asg:tag=").split(","))
        if spec.startswith("asg:tag=") and all(key in tags and value in ("", tags[key]) for key, _, value in wanted):
            return True
    return name in static_limits(autoscaler)


def priorities_of(
    api: Api, autoscaler: ClusterAutoscaler, groups: Sequence[str], warnings: list[str]
) -> dict[str, int]:
    """A group has the highest priority with a pattern that occurs in its name. A group with none comes last."""
    if "priority" not in autoscaler.last("expander", "").split(","):
        return {}
    try:
        document = parse_document(expander_priorities(api, autoscaler), "its key `priorities`")
        patterns = msgspec.convert(document, dict[int, list[str]], strict=False)
        matching = {
            group: [level for level, texts in patterns.items() if any(re.search(text, group) for text in texts)]
            for group in groups
        }
    except (ApiError, ConfigError, msgspec.ValidationError, re.error) as error:
        warnings.append(f"the priorities in the ConfigMap {PRIORITIES} are not carried over: {error}")
        return {}
    last = min(min(patterns, default=0) - 1, 0)
    return {group: min(max(max(levels, default=last), -(2**31)), 2**31) for group, levels in matching.items()}
