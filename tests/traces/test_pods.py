import re

import pytest

from clusterman import ConfigError
from clusterman.core.resources import Resources
from clusterman.traces.columns import Conventions
from clusterman.traces.demand import Job
from clusterman.traces.pods import read_pods
from clusterman.traces.scale import check_scale

NOON = 1773403200  # 2026-03-13T12:00:00Z


@pytest.fixture
def read(file):
    return lambda text, **conventions: read_pods(file(text), Conventions(**conventions))


def test_pods_in_either_dialect(file):
    plain = read_pods(file("arrival,duration,cpus,mem,gpus\n10,50,1.5,1048.576,1\n"), Conventions())
    alibaba = read_pods(
        file("cpu_milli,memory_mib,num_gpu,creation_time,deletion_time\n1500,1000,1,10,60\n"), Conventions()
    )
    assert plain.jobs == alibaba.jobs == (Job(10, 50, Resources(1.5, 1048.576, 0, 1)),)
    with pytest.raises(ConfigError, match="line 2: the pod ends before it arrives"):
        read_pods(file("start,end,cpus\n10,5,1\n"), Conventions())


def test_arrivals_that_may_be_seconds_or_days_need_a_unit(read):
    rows = "36000,60,1\n36002,60,1\n36005,60,1\n"
    with pytest.raises(ConfigError, match=r"line 2: arrival is '36000', which is ambiguous.*--unit arrival=seconds"):
        read(f"arrival,duration,cpus\n{rows}")
    by_option = read(f"arrival,duration,cpus\n{rows}", units={"arrival": "seconds"})
    assert [job.arrival for job in by_option.jobs] == [36000, 36002, 36005]
    assert read(f"arrival (s),duration,cpus\n{rows}").jobs == by_option.jobs


def test_arrival_and_end_are_read_by_the_same_rule(read):
    assert [job.seconds for job in read("start,end,cpus\n0,36000,1\n2,36002,1\n").jobs] == [36000, 36000]
    assert read("start,end,cpus\n12/03/2026,13/03/2026,1\n").jobs[0].seconds == 86400


@pytest.mark.parametrize("name", ["sum", "# 7", "#", "Total", "total:", "```", "name", "-"])
@pytest.mark.parametrize("arrival", ["60", "Mar 13 2026 12:00"])
def test_any_name_is_a_pod(read, name, arrival):
    trace = read(f"name,arrival,duration,cpus\na,{arrival},10,1\nb,{arrival},10,1\n{name},{arrival},30,3\n")
    assert [job.requests.cpus for job in trace.jobs] == [1, 1, 3]


def test_a_total_is_not_a_pod(read):
    pods = "name,arrival,duration,cpus\na,1,10,1\nb,2,20,2\n"
    trace = read(f"{pods}Total,,30,3\n")
    assert len(trace.jobs) == 2
    assert trace.notes == ("left out 1 row of totals or comments: line 4",)
    with pytest.raises(ConfigError, match="line 4: has a time, but looks like a total"):
        read(f"{pods}Total,3,30,3\n")


@pytest.mark.parametrize(
    ("cpus", "mem", "requests"),
    [
        ("1500m", "2Gi", (1.5, 2147.483648)),
        ("2", "500M", (2, 500)),
        ("0.5 cores", "1.5 GiB", (0.5, 1610.612736)),
        ("250m", "512mb", (0.25, 512)),
        ("1e0", "1000Ki", (1, 1.024)),
    ],
)
def test_requests_with_units(read, cpus, mem, requests):
    (job,) = read(f"arrival,duration,cpu,memory\n0,60,{cpus},{mem}\n").jobs
    assert job.requests.cpus == pytest.approx(requests[0])
    assert job.requests.mem == pytest.approx(requests[1])


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *((text, 1200) for text in ("1200", "00:20:00", "0:20:00.0", "20m", "20 min", "PT20M", "1200000ms", "19m60s")),
        *((text, 93600) for text in ("26:00:00", "1-02:00:00", "1 day, 2:00:00", "1 days 02:00:00", "1d2h", "P1DT2H")),
    ],
)
def test_durations(read, text, seconds):
    assert read(f'arrival,duration,cpus\n0,"{text}",1\n').jobs[0].seconds == seconds


def test_times_since_the_start(read):
    assert read("arrival,end,cpus\n00:20:00,25:00:00,1\n").jobs == (Job(1200, 88800, Resources(1)),)


@pytest.mark.parametrize("column", ["end", "duration"])
def test_a_pod_with_no_end_runs_until_the_trace_ends(read, column):
    trace = read(f"arrival,{column},cpus\n0,900,1\n100,,2\n")
    assert trace.jobs[1] == Job(100, 800, Resources(2))
    assert trace.notes == ("the end is blank for 1 pod, which will run until the trace ends",)


def test_the_end_is_used_where_the_duration_is_blank(read):
    assert [job.seconds for job in read("arrival,duration,end,cpus\n0,10,50,1\n5,,50,1\n").jobs] == [10, 45]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("0,20:00,1,1", "duration is '20:00', which may be hours and minutes, or minutes and seconds"),
        ("0,-5,1,1", "duration is '-5', which is negative"),
        ("0,soon,1,1", "not a duration"),
        ("0,60,1,500m", "mem is '500m', which has an unknown unit"),
        ("0,60,2Gi,1", "cpus is '2Gi', which has an unknown unit"),
        ("0,60,1,2Gi\n0,60,1,1073741824", "line 3: mem is '1073741824', with no unit, but line 2 has 2Gi"),
        (",60,1,1", "line 2: has no arrival"),
    ],
)
def test_a_bad_pod_names_its_cause(read, rows, words):
    with pytest.raises(ConfigError, match=re.escape(words)):
        read(f"arrival,duration,cpus,mem\n{rows}\n")


def test_pods_whose_memory_is_in_bytes_get_a_hint(read):
    with pytest.raises(ConfigError, match="--unit mem=bytes"):
        check_scale(read("arrival,duration,cpus,mem\n0,60,1,134217728\n"), [Resources(8, 32_000)], ())
