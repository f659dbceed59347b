import pytest

from clusterman import ConfigError
from clusterman.core.metrics import MetricType, Sample
from clusterman.core.resources import Resources
from clusterman.traces import files
from clusterman.traces.columns import Conventions
from clusterman.traces.generating import generate
from clusterman.traces.metrics_file import read_metrics, write_metrics
from clusterman.traces.prices import read_spot_prices
from clusterman.traces.prometheus import read_reply

NOON = 1773403200  # 2026-03-13T12:00:00Z


def test_a_file_that_unpacks_past_the_limit(file, monkeypatch):
    monkeypatch.setattr(files, "MAX_JSON_BYTES", 2**20)
    with pytest.raises(ConfigError, match="limit of 1 MiB"):
        read_metrics(file(" " * 2**22, "bomb.json.gz"))


def reply(*series):
    return {"status": "success", "data": {"result": list(series)}}


def test_a_saved_prometheus_reply_in_which_nan_is_missing(file):
    series = {"metric": {}, "values": [[0, "1"], [60, "NaN"], [120, "3"]]}
    trace = read_reply(file(reply(series)), Conventions())
    assert trace.times == [0, 120]
    assert trace.notes == ("left out 1 sample of cpus with the value NaN or Inf",)
    with pytest.raises(ConfigError, match="sum"):
        read_reply(file(reply(series, series)), Conventions())


@pytest.mark.parametrize(
    ("labels", "conventions"),
    [
        ({"resource": "memory"}, Conventions()),
        ({"resource": "mem", "unit": "byte"}, Conventions()),
        ({}, Conventions(columns={"mem": "value"}, units={"mem": "bytes"})),
    ],
)
def test_a_prometheus_series_of_bytes(file, labels, conventions):
    series = {"metric": labels, "values": [[0, "2e9"], [60, "3e9"]]}
    assert read_reply(file(reply(series)), conventions).values == [Resources(mem=2000), Resources(mem=3000)]


def test_a_memory_metric_is_not_read_as_cpus(file):
    series = {"metric": {"__name__": "container_memory_rss"}, "values": [[0, "2"], [60, "3"]]}
    with pytest.raises(ConfigError, match="--column mem=value"):
        read_reply(file(reply(series)), Conventions())


def test_two_spot_prices_at_one_time_are_refused(file):
    change = {"AvailabilityZone": "a", "InstanceType": "m5.large", "Timestamp": "2026-03-13T12:00:00Z"}
    history = {"SpotPriceHistory": [change | {"SpotPrice": "0.03"}, change | {"SpotPrice": "0.04"}]}
    with pytest.raises(ConfigError, match="two prices at 2026-03-13T12:00:00Z"):
        read_spot_prices(file(history), None, None)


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
        ({"frequency": "historical", "daily": {"amplitude": 1}}, "no daily or spikes"),
        ({"valeus": 1}, "valeus"),
    ],
)
def test_a_bad_design(settings, words):
    with pytest.raises(ConfigError, match=words):
        generated(**settings)
