"""Parses quantities and booleans as Kubernetes writes them. Group tags and annotations use the same syntax."""

import decimal
import functools
import re
from decimal import Decimal
from typing import Final

from clusterman.core.resources import CPU

# The API accepts any number of digits, and any 32-bit exponent.
_QUANTITY: Final = re.compile(r"\+?([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:([numkMGTPE]|[KMGTPE]i)|([eE][+-]?[0-9]{1,12}))?")
_FACTORS: Final[dict[str | None, Decimal]] = {
    None: Decimal(1),
    **{
        suffix: Decimal(f"1e{power}") for suffix, power in zip("numkMGTPE", (-9, -6, -3, *range(3, 19, 3)), strict=True)
    },
    **{f"{suffix}i": Decimal(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}
_ROUNDING_UP: Final = decimal.Context(90, decimal.ROUND_CEILING, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
_LARGEST: Final = 2**63 - 1
_FALSE: Final = frozenset({"n", "no", "f", "false", "off", "0"})
_TRUE: Final = frozenset({"y", "yes", "t", "true", "on", "1"})


@functools.lru_cache(maxsize=4096)
def amount_of(resource: str, quantity: str | float) -> int:
    """Returns millicores for cpu and whole units otherwise, rounded up and at most 2**63 - 1. Raises ValueError."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if match is None:
        raise ValueError(f"{quantity!r:.40} is not a quantity of {resource:.60}, such as 500m or 2Gi")
    digits, suffix, exponent = match.groups()
    with decimal.localcontext(_ROUNDING_UP):
        value = Decimal(digits + (exponent or "")) * _FACTORS[suffix] * (1000 if resource == CPU else 1)
        return _LARGEST if value > _LARGEST else int(value.to_integral_value())


def truth_of(marker: str) -> bool | None:
    """Returns None if the text means neither true nor false."""
    word = marker.strip().lower()
    return True if word in _TRUE else False if word in _FALSE else None
