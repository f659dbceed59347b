"""Parses quantities and booleans as Kubernetes writes them. Group tags and annotations use the same syntax."""

import functools
import math
import re
from fractions import Fraction
from typing import Final

from clusterman.core.resources import CPU

_QUANTITY: Final = re.compile(
    r"\+?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:([numkMGTPE]|[KMGTPE]i)|[eE]([+-]?[0-9]{1,2}))?"
)
_FACTORS: Final[dict[str | None, Fraction]] = {
    None: Fraction(1),
    **{
        suffix: Fraction(1000) ** power
        for suffix, power in zip("numkMGTPE", (-3, -2, -1, 1, 2, 3, 4, 5, 6), strict=True)
    },
    **{f"{suffix}i": Fraction(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}
_LARGEST: Final = 2**63 - 1
_FALSE: Final = frozenset({"n", "no", "f", "false", "off", "0"})
_TRUE: Final = frozenset({"y", "yes", "t", "true", "on", "1"})


@functools.lru_cache(maxsize=4096)
def amount_of(resource: str, quantity: str | float) -> int:
    """Returns millicores for cpu and whole units otherwise, rounded up as the scheduler does. Raises ValueError."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if match is None:
        raise ValueError(f"{quantity!r:.40} is not a quantity of {resource:.60}, such as 500m or 2Gi")
    digits, suffix, exponent = match.groups()
    value = Fraction(digits) * _FACTORS[suffix] * Fraction(10) ** int(exponent or 0)
    return min(math.ceil(value * 1000 if resource == CPU else value), _LARGEST)


def truth_of(marker: str) -> bool | None:
    """Returns None if the text means neither true nor false."""
    word = marker.strip().lower()
    return True if word in _TRUE else False if word in _FALSE else None
