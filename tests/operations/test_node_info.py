import os

import pytest

from clusterman.operations.node_info import Host, read_host

GIB = 2**30
V2 = "30 25 0:26 {top} /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 25 0:27 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 25 0:28 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 25 0:29 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
    "34 25 0:30 {top} /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
)
IN_V1 = "5:cpuset:/other\n4:cpu,cpuacct:/docker/x\n3:memory:/docker/x\n0::/docker/x\n"


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A host of 64 GiB, on 16 of whose cpus we may run."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)

    def host(limits, mounts=V2, membership="0::/pods/x\n", top="/", meminfo=f"MemTotal:  {64 * 2**20} kB\n"):
        files = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in limits.items()}
        files |= {
            "proc/meminfo": meminfo,
            "proc/self/cgroup": membership,
            "proc/self/mountinfo": mounts.format(top=top),
        }
        for name, text in files.items():
            if text is not None:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(text)
        return read_host(tmp_path)

    return host


@pytest.mark.parametrize(
    ("limits", "cpus", "gib"),
    [
        ({"pods/x/cpu.max": "max 100000", "pods/x/memory.max": "max"}, 16, 64),
        ({"pods/x/cpu.max": "250000 100000", "pods/x/memory.max": 2 * GIB}, 2, 2),
        ({"pods/x/cpu.max": "10000 100000"}, 1, 64),
        ({"pods/x/cpu.max": "9900000 100000", "pods/x/memory.max": 999 * GIB}, 16, 64),
        ({"pods/cpu.max": "150000 50000", "pods/memory.max": GIB, "pods/x/memory.max": 8 * GIB}, 3, 1),
        ({"pods/y/cpu.max": "100000 100000", "pods/y/memory.max": GIB}, 16, 64),
    ],
    ids=["no limit", "own", "under one cpu", "above the host", "a parent's", "a sibling's"],
)
def test_cgroup_v2(host, limits, cpus, gib):
    assert host(limits) == Host(cpus, gib * GIB, [])


@pytest.mark.parametrize(("top", "below"), [("/", "docker/x/"), ("/docker/x", "")], ids=["host", "container"])
@pytest.mark.parametrize(("quota", "limit", "cpus", "gib"), [(400000, 3 * GIB, 4, 3), (-1, 2**63 - 4096, 16, 64)])
def test_cgroup_v1(host, top, below, quota, limit, cpus, gib):
    limits = {
        f"cpu,cpuacct/{below}cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{below}cpu.cfs_period_us": 100000,
        f"memory/{below}memory.limit_in_bytes": limit,
    }
    assert host(limits, V1, IN_V1, top) == Host(cpus, gib * GIB, [])


def test_a_cgroup_namespace_and_no_cgroups(host):
    assert host({}, membership=None) == Host(16, 64 * GIB, [])
    assert host({"cpu.max": "200000 100000", "memory.max": GIB}, membership="0::/\n") == Host(2, GIB, [])


@pytest.mark.parametrize("limits", [{"pods/x/cpu.max": "lots"}, {"pods/cpu.max": ""}, {"pods/x/cpu.max/folder": ""}])
def test_a_limit_that_cannot_be_read_is_null_and_not_the_hosts_total(host, limits):
    found = host(limits)
    assert found.cpu_count is None
    assert found.memory_bytes == 64 * GIB
    assert len(found.errors) == 1
    assert found.errors[0].startswith("cpu_count: ")
    assert "cpu.max" in found.errors[0]


@pytest.mark.parametrize("meminfo", [None, "MemFree: 1 kB\n"])
def test_unknown_memory_is_null(host, meminfo):
    found = host({"pods/x/memory.max": GIB}, meminfo=meminfo)
    assert found.cpu_count == 16
    assert found.memory_bytes is None
    assert "proc/meminfo" in found.errors[0]
