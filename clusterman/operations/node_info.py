"""The cpus and memory that this process may use, which can be less than the host has."""

import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from msgspec import Struct


class Host(Struct):
    cpu_count: int | None
    memory_bytes: int | None
    errors: list[str]


def read_host(root: Path = Path("/")) -> Host:
    """A figure is null if any of its limits cannot be read: one that is too high would oversubscribe the host."""
    errors = []

    def least(field: str, limits: Callable[[Path], Iterator[int]]) -> int | None:
        try:
            return min(limits(root))
        except (OSError, ValueError, ZeroDivisionError) as error:
            errors.append(f"{field}: {error}")
            return None

    return Host(least("cpu_count", _cpu_limits), least("memory_bytes", _memory_limits), errors)


def _cpu_limits(root: Path) -> Iterator[int]:
    if not hasattr(os, "sched_getaffinity"):
        raise OSError("cpu affinity is known only on Linux")
    yield len(os.sched_getaffinity(0))  # this also reflects a cpuset
    for group in _cgroups(root, "cpu"):
        quotas = [
            _numbers(group / "cpu.max"),
            _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us"),
        ]
        # Rounded down, since a script will hand out whole cpus.
        yield from (max(math.floor(quota[0] / quota[1]), 1) for quota in quotas if len(quota) == 2 and quota[0] > 0)


def _memory_limits(root: Path) -> Iterator[int]:
    path = root / "proc/meminfo"
    totals = [line.split()[1:2] for line in path.read_text().splitlines() if line.startswith("MemTotal:")]
    if not totals or not totals[0]:
        raise ValueError(f"{path} has no MemTotal")
    yield int(totals[0][0]) * 1024
    for group in _cgroups(root, "memory"):
        yield from _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")


def _numbers(path: Path) -> list[int]:
    """Empty if there is no such file, or no limit."""
    try:
        words = path.read_text().split()
        return [] if "max" in words else [int(word) for word in words or [""]]
    except FileNotFoundError:
        return []
    except ValueError:
        raise ValueError(f"{path} holds no number") from None


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and its ancestors, any of which may set the limit, in cgroup v1 or v2."""
    memberships = root / "proc/self/cgroup"
    if not memberships.exists():
        return
    paths = {}
    for line in memberships.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in (root / "proc/self/mountinfo").read_text().splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split()
        if kind in paths and (kind == "cgroup2" or controller in options.split(",")):
            top, place = mount.split()[3:5]
            # In a container, the mount may begin at our own cgroup.
            inside = paths[kind].is_relative_to(top) and ".." not in paths[kind].parts
            below = paths[kind].relative_to(top) if inside else PurePosixPath()
            yield from (root / place.lstrip("/") / part for part in (below, *below.parents))
