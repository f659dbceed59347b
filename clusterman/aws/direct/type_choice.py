"""Which instance types a direct group's names and patterns stand for."""

import fnmatch
from collections.abc import Iterable, Mapping
from typing import Final

from clusterman.aws.instance_types import TypeFacts
from clusterman.core.discovery import DirectSpec

_DEFAULT_CATEGORIES: Final = ("c", "m", "r")
_OLDEST_DEFAULT_GENERATION: Final = 5  # the first that runs on Nitro


def patterns_to_load(spec: DirectSpec) -> list[str]:
    """A default pattern can match only three categories, so the others are not requested."""
    defaults = [f"{category}*" for category in _DEFAULT_CATEGORIES if any(map(_is_default, spec.instance_types))]
    return [*(pattern for pattern in spec.instance_types if not _is_default(pattern)), *defaults]


def chosen_types(spec: DirectSpec, types: Mapping[str, TypeFacts], architecture: str) -> frozenset[str]:
    names = {name for pattern in spec.instance_types for name in matches(pattern, types)}
    names -= {name for pattern in spec.excluded_types for name in fnmatch.filter(names, pattern)}
    return frozenset(name for name in names if types[name].architecture == architecture)


def matches(pattern: str, types: Mapping[str, TypeFacts]) -> Iterable[str]:
    """Bare metal takes many minutes to boot, so a pattern has to ask for it."""
    for name in fnmatch.filter(types, pattern):
        facts = types[name]
        if ("metal" in pattern or not facts.metal) and (not _is_default(pattern) or _is_ordinary(facts)):
            yield name


def _is_default(pattern: str) -> bool:
    """Whether the pattern leaves the choice of the family to us."""
    return pattern.startswith("*")


def _is_ordinary(facts: TypeFacts) -> bool:
    """Whether it runs on a standard image, and can use all of its CPUs all of the time."""
    # EC2's CurrentGeneration is no guide: it is false for m6i and r7g, and true for m5a.
    recent = facts.generation >= _OLDEST_DEFAULT_GENERATION
    special = facts.burstable or facts.accelerated or "-flex." in facts.name
    return facts.category in _DEFAULT_CATEGORIES and recent and not special
