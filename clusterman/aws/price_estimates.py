"""Estimates of on-demand prices, for when the Pricing API gives none."""

from typing import Final

from clusterman.core.groups import InstanceType
from clusterman.core.resources import MEMORY, NVIDIA_GPU

LIST_RATES_SOURCE: Final = "us-east-1 list prices of May 2026"

# US dollars for an hour of one GiB. Within a family the price follows memory more closely than vCPUs.
# fmt: off
_PER_GIB: Final = {
    "a1": 0.01275, "c4": 0.02653, "c5": 0.02125, "c5a": 0.01925, "c5ad": 0.0215, "c5d": 0.024, "c5n": 0.02057,
    "c6a": 0.01912, "c6g": 0.017, "c6gd": 0.0192, "c6gn": 0.0216, "c6i": 0.02125, "c6id": 0.0252, "c6in": 0.02835,
    "c7a": 0.02566, "c7g": 0.01812, "c7gd": 0.02268, "c7gn": 0.0312, "c7i": 0.02231, "c7i-flex": 0.0212,
    "c8a": 0.02694, "c8g": 0.01994, "c8gb": 0.02962, "c8gd": 0.02449, "c8gn": 0.02962, "c8i": 0.02343,
    "c8i-flex": 0.02226, "c8ib": 0.03402, "c8id": 0.02772, "c8in": 0.03402, "i3": 0.01023, "i3en": 0.01413,
    "i4g": 0.009652, "i4i": 0.01072, "i7i": 0.0118, "i7ie": 0.01624, "i8g": 0.01073, "i8ge": 0.01483,
    "im4gn": 0.02274, "is4gen": 0.02401, "m4": 0.0125, "m5": 0.012, "m5a": 0.01075, "m5ad": 0.01287, "m5d": 0.01413,
    "m5dn": 0.017, "m5n": 0.01487, "m5zn": 0.02065, "m6a": 0.0108, "m6g": 0.009625, "m6gd": 0.0113, "m6i": 0.012,
    "m6id": 0.01483, "m6idn": 0.01989, "m6in": 0.0174, "m7a": 0.01449, "m7g": 0.0102, "m7gd": 0.01335, "m7i": 0.0126,
    "m7i-flex": 0.01197, "m8a": 0.01521, "m8azn": 0.02581, "m8g": 0.01122, "m8gb": 0.01819, "m8gd": 0.01442,
    "m8gn": 0.01819, "m8i": 0.01323, "m8i-flex": 0.01257, "m8id": 0.01631, "r4": 0.008721, "r5": 0.007875,
    "r5a": 0.007063, "r5ad": 0.008188, "r5b": 0.009312, "r5d": 0.009, "r5dn": 0.01044, "r5n": 0.009312,
    "r6a": 0.007088, "r6g": 0.0063, "r6gd": 0.0072, "r6i": 0.007875, "r6id": 0.00945, "r6idn": 0.01221,
    "r6in": 0.0109, "r7a": 0.009509, "r7g": 0.006694, "r7gd": 0.008505, "r7i": 0.008269, "r7iz": 0.01162,
    "r8a": 0.009985, "r8g": 0.007364, "r8gb": 0.01139, "r8gd": 0.009185, "r8gn": 0.01139, "r8i": 0.008682,
    "r8i-flex": 0.008248, "r8id": 0.01039, "t2": 0.0116, "t3": 0.0104, "t3a": 0.0094, "t4g": 0.0084, "x2gd": 0.005219,
    "x2idn": 0.006513, "x2iedn": 0.006513, "x2iezn": 0.006516, "x8g": 0.006106, "x8i": 0.006838, "z1d": 0.01163,
    "g4dn": 0.01509, "g5": 0.01288, "g5g": 0.017, "g6": 0.0108, "g6e": 0.01191, "gr6": 0.007088,
    "p3": 0.05016, "p4d": 0.01906, "p4de": 0.02383, "p5": 0.02687, "p5en": 0.03091,
}
# fmt: on
# Added for each GPU, in the families where the number of GPUs does not follow memory.
_PER_GPU: Final = {"g4dn": 0.2703, "g5": 0.8, "g5g": 0.284, "g6": 0.632, "g6e": 1.48, "gr6": 0.632}


def estimate_price(kind: InstanceType) -> float | None:
    """Returns US dollars for an hour, or None if the family is not in the table or the type's size is unknown."""
    family = kind.name.partition(".")[0]
    if family not in _PER_GIB or MEMORY not in kind.resources:
        return None
    gpus = _PER_GPU.get(family, 0) * kind.resources.get(NVIDIA_GPU, 0)
    return round(_PER_GIB[family] * kind.resources[MEMORY] / 2**30 + gpus, 5)
