"""The units in which a file may give a resource, a duration or a time."""

from collections.abc import Mapping
from typing import Final

from clusterman.core.resources import MB

# Each table maps the lower-case name of a unit to its size in our own unit: cpus, MB, GPUs or seconds.
Units = Mapping[str, float]

CPU_UNITS: Final[Units] = {
    **dict.fromkeys(("cores", "core", "cpus", "cpu", "vcpus", "vcpu"), 1),
    **dict.fromkeys(("millicores", "milli", "m"), 0.001),
}
SIZE_UNITS: Final[Units] = {
    **dict.fromkeys(("bytes", "byte", "b"), 1 / MB),
    **{prefix + end: 1000**power / MB for power, prefix in enumerate("kmgt", 1) for end in ("b", "")},
    **{prefix + end: 1024**power / MB for power, prefix in enumerate("kmgt", 1) for end in ("ib", "i")},
}
GPU_UNITS: Final[Units] = dict.fromkeys(("gpus", "gpu"), 1)
DURATION_UNITS: Final[Units] = {
    **dict.fromkeys(("seconds", "secs", "sec", "s"), 1),
    **dict.fromkeys(("milliseconds", "millis", "ms"), 1e-3),
    **dict.fromkeys(("microseconds", "us"), 1e-6),
    **dict.fromkeys(("nanoseconds", "ns"), 1e-9),
    **dict.fromkeys(("minutes", "mins", "min"), 60),
    **dict.fromkeys(("hours", "hrs", "h"), 3600),
    "days": 86400,
}
SPREADSHEET_DAYS: Final = "spreadsheet"  # days since 1899-12-30
COMPACT_DATE: Final = "yyyymmdd"  # optionally followed by hours, minutes and seconds
TIME_UNITS: Final[Units] = {**DURATION_UNITS, SPREADSHEET_DAYS: 86400, COMPACT_DATE: 1}
RESOURCE_UNITS: Final[Mapping[str, Units]] = {
    "cpus": CPU_UNITS,
    "mem": SIZE_UNITS,
    "disk": SIZE_UNITS,
    "gpus": GPU_UNITS,
}


def main_names(units: Units) -> str:
    """Returns one name for each unit, to list in a message."""
    first = {size: name for name, size in reversed(list(units.items())) if name not in (SPREADSHEET_DAYS, COMPACT_DATE)}
    return ", ".join(
        [*(first[size] for size in sorted(first)), *(n for n in (SPREADSHEET_DAYS, COMPACT_DATE) if n in units)]
    )
