import re

import pytest

from clusterman import ConfigError
from clusterman.core.resources import Resources
from clusterman.traces import demand, table
from clusterman.traces.columns import Conventions
from clusterman.traces.demand import read_demand
from clusterman.traces.pods import read_pods
from clusterman.traces.scale import check_scale

NOON = 1773403200  # 2026-03-13T12:00:00Z


@pytest.mark.parametrize(
    "text",
    [
        "timestamp,cpus\n2026-03-13T12:00:00Z,1200.5\n2026-03-13T13:00:00Z,8\n",
        "\ufeffDemand, March\r\n\r\nTime;CPUs;\r\n13.03.2026 12:00;1.200,5;\r\n"
        ";;\r\n13.03.2026 13:00;8;\r\nTotal;1.208,5;\r\n",
        'cpus,Date\n8,3/13/2026 1:00 PM\n"1,200.50",3/13/2026 12:00 PM\n8,3/13/2026 1:00 PM\n',
        "time\tcpu\n13/03/26 12:00\t1 200,5\n13/03/26 13:00\t8\n",
        "time,cpus\n13 Mar 2026 07:00 -0500,1.2005e3\n2026/03/13 13:00,8\n",
        f"time,cpus\n{NOON},1200.5\n{NOON + 3600},8\n",
        f"time,cpus\n{NOON}000,1200.5\n{NOON + 3600}000,8\n",
        "date;cpus\n46094,5;1200,5\n46094,5416666667;8\n",
        "time,cpus\n202603131200,1200.5\n202603131300,8\n",
        "time,cpus\n2026-03-13 14:00 GMT+0200,1200.5\n2026-03-13 15:00 UTC+02:00,8\n",
        f"time,cpus\n{NOON}000000,1200.5\n{NOON + 3600}000000,8\n",
        f"time,cpus\n{NOON}000000000,1200.5\n{NOON + 3600}000000000,8\n",
        "Date,Time,CPU\n2026-03-13,12:00,1200.5\n2026-03-13,1:00 pm,8\n",
        "time,cpus\nFri 13/03/2026 12:00,1200.5\nFri Mar 13 2026 08:00:00 GMT-0500 (Central Daylight Time),8\n",
        "| time | cpus |\n|---|--:|\n| 2026-03-13 12:00 | 1200.5 |\n| 2026-03-13 13:00 | 8 |\n",
        "time,CPU (millicores)\n2026-03-13 12:00,1200500\n# lunch\ntime,CPU (millicores)\n2026-03-13 13:00,8 cores\n",
    ],
    ids=[
        "clean",
        "German",
        "American, unsorted",
        "tabs",
        "zones",
        "epoch",
        "milliseconds",
        "day numbers",
        "compact",
        "GMT+2",
        "microseconds",
        "nanoseconds",
        "date and time apart",
        "weekdays",
        "Markdown",
        "units, a comment and a second header",
    ],
)
def test_every_spelling_gives_the_same_demand(file, text):
    trace = read_demand(file(text), Conventions())
    assert trace.times == [NOON, NOON + 3600]
    assert trace.values == [Resources(1200.5), Resources(8)]
    assert trace.notes == ()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("time,cpus\n0,1\n60,2\n0,3\n", "line 4: cpus is 3, but 1 at the same time on line 2"),
        ("time,cpus\n0,1\n\n60,-2\n", "line 4: cpus is '-2', which is negative"),
        ("time,cpus\n01/02/2026,1\n02/02/2026,1\n", "line 2: the date 01/02/2026 is ambiguous; pass --date-order"),
        ("time,cpus\n13/02/2026,1\n02/14/2026,1\n", "line 3: '02/14/2026' is not a time like the others"),
        ("time;cpus\n0;1,234\n60;2\n", "line 2: 1,234 may have a decimal mark or a thousands mark"),
        ("time;cpus\n0;1,5\n60;2.5\n", "line 3: cpus is '2.5'"),
        ("time,cpus\n0,1,5\n60,2\n", "line 2: has 3 cells under 2 headings"),
        ("time,cpus\n12:00,1\n13:00,1\n", "line 2: '12:00' is not a time"),
        ("time,cpus\n2026-03-13 12:00 XYZ,1\n", "line 2"),
        ("time,cpus\n26-03-01 08:00,1\n", "line 2: the date 26-03-01 is ambiguous"),
        ("time,cpus\n0,1e99\n", "not a plain number"),
        ("time,cpus\n0,1\n", "at least two"),
        ("time,cpus,CPUs\n0,1,2\n", "two columns"),
        ("0,1\n60,2\n", "no header row"),
        ("", "is empty"),
        ("when,load\n0,1\n", "the columns are 'when', 'load', and none is called time"),
        ("My pool\ntimestamp;value\n0;1\n", "line 2: the columns are 'timestamp', 'value', and none is called cpus"),
        ("timestamp,value\n0,1\n", "--column cpus=value"),
        ("time,CPU %\n0,1\n60,2\n", "--column 'cpus=CPU %'"),
        ("time,cpus\n46094.5,1\n46094.6,1\n", "--unit time=seconds or --unit time=spreadsheet"),
        ("time,cpus\n20260313,1\n20260314,1\n", "--unit time=seconds or --unit time=yyyymmdd"),
        ("time,cpus\n2026031312,1\n2026031313,1\n", "--unit time=seconds or --unit time=yyyymmdd"),
        (f"time,cpus\n{NOON},1\n{NOON}000,1\n", "line 3: time is '1773403200000', which is outside the years"),
        ("time,cpus\nMon 02/03/2026,1\nTue 03/03/2026,1\n", "line 2: the date 02/03/2026 is ambiguous"),
        ("time,cpus\n26/03/01,1\n26/03/02,1\n", "pass --date-order dmy, mdy or ymd"),
        ("time,cpus\n01 02 2026 08:00,1\n", "line 2: '01 02 2026 08:00' is not a time"),
        ("time,cpus\nMarch 2026,1\n", "line 2: 'March 2026' is not a time"),
        ("time,cpus\n23:59:00,1\n00:01:00,1\n", "line 3: time is '00:01:00', which may be on the next day"),
        ("time,cpus\n0,1\n#####,1\n", "line 3"),
        ("time\tcpus\n0\t1.234\n60\t987\n", "line 2: 1.234 may have a decimal mark or a thousands mark"),
        ("time;cpus\n0;1.5\n60;1,25\n", "line 3: cpus is '1,25'"),
        ("time;cpus\n0;1.5\n60;0,500\n", "line 3: cpus is '0,500'"),
        ("time,cpus,\n0,1,5\n60,2,\n", "line 2: has 3 cells under 2 headings"),
        ('time,cpus,note\n0,1,"a\n60,2,b\n120,3,c"\n180,4,d\n', "line 2: has a quote that is not closed"),
        ("0,1\ntime,cpus\n60,2\n120,3\n", "line 1: has data above the header on line 2"),
        ("time,cpus\n0,1\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_demand_file_names_its_line(file, text, words):
    with pytest.raises(ConfigError) as raised:
        read_demand(file(text), Conventions())
    assert words in str(raised.value)


def test_options_resolve_what_is_ambiguous(file):
    trace = read_demand(file("time;cpus\n01/02/2026;1,234\n02/02/2026;2\n"), Conventions("dmy", "comma"))
    assert trace.times[1] - trace.times[0] == 86400
    assert trace.values[0].cpus == 1.234


def test_gaps_and_blanks_are_reported_and_are_never_zero(file):
    trace = read_demand(file("time,cpus,mem\n0,,5\n60,2,5\n120,n/a,5\n180,3,5\n3780,4,5\n"), Conventions())
    assert [trace.at(time).cpus for time in (0, 130, 3779)] == [2, 2, 3]
    assert "1 gap, the longest 60 min" in trace.notes[0]
    assert "cpus is missing at 2 times" in trace.notes[1]


def test_a_resource_under_an_unknown_name_is_not_dropped_silently(file):
    assert "Memory used" in read_demand(file("time,cpus,Memory used\n0,1,9\n60,1,9\n"), Conventions()).notes[0]
    with pytest.raises(ConfigError, match="--column cpus=cpu_request"):
        read_pods(file("arrival,duration,cpu_request\n0,1,1\n"), Conventions())


@pytest.mark.parametrize(
    ("text", "conventions"),
    [
        ("time,cpus\n46094.5,2\n46095.5,3\n", Conventions(units={"time": "spreadsheet"})),
        ("time,cpus\n2026031312,2\n2026031412,3\n", Conventions(units={"time": "yyyymmdd"})),
        ("time,cpus\n26/03/13 12:00,2\n26/03/14 12:00,3\n", Conventions("ymd")),
        (f"timestamp,value\n{NOON},2\n{NOON + 86400},3\n", Conventions(columns={"cpus": "Value"})),
        (f"time,cpus,b\n{NOON},9,2\n{NOON + 86400},9,3\n", Conventions(columns={"cpus": "b"})),
        (f"time,cpus\n{NOON},2000\n{NOON + 86400},3000\n", Conventions(units={"cpus": "millicores"})),
        (
            "Id,m1\nStatusCode,Complete\nLabel,Reserved\n2026/03/13 12:00:00,2\n2026/03/14 12:00:00,3\n",
            Conventions(columns={"time": "Label", "cpus": "Reserved"}),
        ),
    ],
)
def test_options_say_what_is_meant(file, text, conventions):
    trace = read_demand(file(text), conventions)
    assert trace.times == [NOON, NOON + 86400]
    assert trace.values == [Resources(2), Resources(3)]


@pytest.mark.parametrize(
    ("conventions", "words"),
    [
        (Conventions(columns={"mem": "ram"}), "--column mem: there is no 'ram' among 'time', 'cpus'"),
        (Conventions(columns={"arrival": "time"}), "--column: 'arrival' is not one of time, cpus"),
        (Conventions(units={"cpus": "gb"}), "use one of millicores, cores"),
        (Conventions(units={"mem": "gb"}), "--unit mem: the columns are"),
    ],
)
def test_an_option_that_cannot_apply_is_an_error(file, conventions, words):
    with pytest.raises(ConfigError, match=re.escape(words)):
        read_demand(file("time,cpus\n0,1\n60,1\n"), conventions)


@pytest.mark.parametrize(
    ("heading", "mem"), [("Memory (GB)", 2000), ("mem_mib", 2.097152), ("memory in bytes", 2e-6), ("memory_mb", 2)]
)
def test_a_heading_may_give_the_unit(file, heading, mem):
    assert read_demand(file(f"time,{heading}\n0,2\n60,2\n"), Conventions()).values[0].mem == pytest.approx(mem)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("time,cpus\n0,1\n60,1\n120,\n", "left out 1 row with no demand: line 4"),
        ("time,cpus,mem\n0,1,\n60,1,\n", "mem is blank in every row"),
        ("ts,time,cpus\n5,0,1\n6,60,1\n", "the columns 'time', 'cpus' are read, but not 'ts'"),
    ],
)
def test_whatever_is_not_used_is_noted(file, text, words):
    (note,) = read_demand(file(text), Conventions()).notes
    assert words in note


def test_a_file_past_a_limit_is_refused(file, monkeypatch):
    monkeypatch.setattr(demand, "MAX_SAMPLES", 100)
    with pytest.raises(ConfigError, match="limit of 100 rows"):
        read_demand(file("time,cpus\n" + "x,1\n" * 200), Conventions())
    monkeypatch.setattr(table, "MAX_CSV_BYTES", 2**20)
    for name in ("large.csv", "large.csv.gz"):
        with pytest.raises(ConfigError, match="limit of 1 MiB"):
            read_demand(file(" " * 2**21, name), Conventions())


NODE = [Resources(8, 32_000)]


@pytest.mark.parametrize(
    ("row", "hint"), [("4,64e9", "--unit mem=bytes"), ("1e12,8000", "--unit cpus=millicores")], ids=["bytes", "cpus"]
)
def test_demand_that_is_far_too_large_gets_a_hint_about_units(file, row, hint):
    trace = read_demand(file(f"time,cpus,mem\n0,{row}\n60,{row}\n"), Conventions())
    with pytest.raises(ConfigError, match=hint):
        check_scale(trace, NODE, ())
    assert check_scale(trace, NODE, ("cpus", "mem")) == []


@pytest.mark.parametrize(("mem", "notes"), [(256, 1), (256_000, 0)])
def test_memory_that_is_probably_in_gigabytes_gets_a_note(file, mem, notes):
    trace = read_demand(file(f"time,cpus,mem\n0,64,{mem}\n60,64,{mem}\n"), Conventions())
    assert len(check_scale(trace, NODE, ())) == notes
