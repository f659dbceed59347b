import gzip
import json

import pytest

from clusterman import ConfigError
from clusterman.core.metrics import MetricType, Sample
from clusterman.core.resources import Resources
from clusterman.traces import files
from clusterman.traces.demand import Job, read_demand
from clusterman.traces.generating import generate
from clusterman.traces.metrics_file import read_metrics, write_metrics
from clusterman.traces.pods import read_pods
from clusterman.traces.prometheus import read_reply
from clusterman.traces.table import Conventions

NOON = 1773403200  # 2026-03-13T12:00:00Z


@pytest.fixture
def file(tmp_path):
    def file(content, name="input.csv"):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return file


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
        "time;cpus\n46094,5;1200,5\n46094,5416666667;8\n",
        "time,cpus\n202603131200,1200.5\n202603131300,8\n",
        "time,cpus\n2026-03-13 14:00 GMT+0200,1200.5\n2026-03-13 15:00 UTC+02:00,8\n",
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
        ("when,load\n0,1\n", "no header row"),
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
    assert "Memory (GB)" in read_demand(file("time,cpus,Memory (GB)\n0,1,9\n60,1,9\n"), Conventions()).notes[0]
    with pytest.raises(ConfigError, match="a column of requests"):
        read_pods(file("arrival,duration,cpu_request\n0,1,1\n"), Conventions())


def test_a_file_that_unpacks_past_the_limit(file, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    with pytest.raises(ConfigError, match="limit of 1 MiB"):
        read_metrics(file(" " * 2**22, "bomb.json.gz"))


def test_pods_in_either_dialect(file):
    plain = read_pods(file("arrival,duration,cpus,mem,gpus\n10,50,1.5,1048.576,1\n"), Conventions())
    alibaba = read_pods(
        file("cpu_milli,memory_mib,num_gpu,creation_time,deletion_time\n1500,1000,1,10,60\n"), Conventions()
    )
    assert plain.jobs == alibaba.jobs == (Job(10, 50, Resources(1.5, 1048.576, 0, 1)),)
    with pytest.raises(ConfigError, match="line 2: the pod ends before it arrives"):
        read_pods(file("start,end,cpus\n10,5,1\n"), Conventions())


def test_a_saved_prometheus_reply_in_which_nan_is_missing(file):
    series = {"metric": {}, "values": [[0, "1"], [60, "NaN"], [120, "3"]]}
    assert read_reply(file({"status": "success", "data": {"result": [series]}})).times == [0, 120]
    with pytest.raises(ConfigError, match="sum"):
        read_reply(file({"status": "success", "data": {"result": [series, series]}}))


def test_clustermans_metrics_are_read_as_data_in_both_dialects(file, tmp_path):
    pickled = {"py/tuple": [{"py/object": "arrow.arrow.Arrow", "timestamp": NOON}, 5]}
    document = {
        "system_metrics": {
            "py/object": "collections.defaultdict",
            "default_factory": {"py/reduce": ["os.system"]},
            "a": [pickled],
        },
        "metadata": {"b": [["2026-03-13T12:00:00+0000", {"m5,a": 2}]]},
    }
    expected = [Sample(MetricType.SYSTEM, "a", NOON, 5), Sample(MetricType.METADATA, "b", NOON, {"m5,a": 2})]
    assert read_metrics(file(document, "m.json.gz")) == expected
    write_metrics(tmp_path / "again.json.gz", expected)
    assert read_metrics(tmp_path / "again.json.gz") == expected
    with pytest.raises(ConfigError, match="two points at one time"):
        read_metrics(file({"metadata": {"b": [[1, 1], [1, 2]]}}))


def generated(seed=0, **settings):
    metric = {
        "start_time": "2026-03-13T00:00:00Z",
        "end_time": "2026-03-14T00:00:00Z",
        "frequency": "1h",
        "values": 0.5,
    }
    samples = generate({"metadata": {"m": metric | settings}}, "design", seed, 0, lambda *which: [(NOON, 10)])
    return {sample.time: sample.value for sample in samples}


def test_generated_data():
    assert list(generated().values()) == [0.5] * 24
    assert generated(values=10, daily={"amplitude": 4, "peak_hour": 12})[NOON] == 14
    assert set(generated(frequency="1m", values=1, spikes={"per_day": 5, "height": 100}).values()) >= {1, 101}
    assert generated(frequency="historical", values={"params": {"a": 2, "b": 1}}) == {NOON: 21}
    noisy = {"values": {"distribution": "uniform", "params": {"a": 0, "b": 1}}, "dict_keys": ["x", "y"]}
    assert generated(1, **noisy) == generated(1, **noisy) != generated(2, **noisy)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"values": {"distribution": "guass"}}, "choose from"),
        ({"values": {"distribution": "gauss", "params": {"mean": 1}}}, "are not valid for"),
        ({"frequency": "0s"}, "an interval"),
        ({"end_time": "2020-01-01"}, "after start_time"),
        ({"valeus": 1}, "valeus"),
    ],
)
def test_a_bad_design(settings, words):
    with pytest.raises(ConfigError, match=words):
        generated(**settings)
