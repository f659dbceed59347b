import time

import pytest

from clusterman import ConfigError
from clusterman.core.wording import moment
from clusterman.times import parse_past, parse_time

NOW = 1_772_956_800  # 2026-03-08T08:00:00Z, the morning that clocks in the United States go forward


@pytest.fixture(params=["UTC0", "PST8PDT,M3.2.0,M11.1.0", "NPT-5:45", "LINT-14"])
def _zone(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("_zone")
def test_a_time_means_the_same_in_every_zone():
    expected = {
        "30m": "03-08T08:30:00",
        "+1h 30m": "03-08T09:30:00",
        "in 1.5 Hours": "03-08T09:30:00",
        "1d": "03-09T08:00:00",
        "-2h": "03-08T06:00:00",
        "2 hours ago": "03-08T06:00:00",
        "now": "03-08T08:00:00",
        "today": "03-08T00:00:00",
        "yesterday": "03-07T08:00:00",
        "9:15": "03-08T09:15:00",
        "03:10 UTC": "03-09T03:10:00",
        "2026-03-01": "03-01T00:00:00",
        "2026-03-01 08:00": "03-01T08:00:00",
        "2026-03-01t08:00:05z": "03-01T08:00:05",
        "2026-03-01T08:00:00+05:30": "03-01T02:30:00",
        "2026-03-01 08:00:00 -0800": "03-01T16:00:00",
        "1772352000": "03-01T08:00:00",
    }
    assert {text: moment(parse_time(text, NOW, "--until"))[5:-1] for text in expected} == expected
    past = {"2h": "03-08T06:00:00", "03:10": "03-08T03:10:00", "08:00": "03-08T08:00:00", "23:00Z": "03-07T23:00:00"}
    assert {text: moment(parse_past(text, NOW, "--at"))[5:-1] for text in past} == past


@pytest.mark.parametrize(
    "text",
    ["", "30", "soon", "1 month", "1,5h", "25:00", "01/02/2026", "2026-02-30", "2026-03-01 08:00 PST", "in 2h ago"],
)
def test_what_is_no_time_is_refused_with_examples(text):
    with pytest.raises(ConfigError, match=r"--until: .* is not a time; write one like 30m"):
        parse_time(text, NOW, "--until")


@pytest.mark.parametrize("text", ["9999-12-31T23:59:59-10:00", "0001-01-01T00:00+10:00", "-99999d", "999999999w"])
def test_a_time_that_could_not_be_printed_is_refused(text):
    with pytest.raises(ConfigError, match="from 1970 to 9999"):
        parse_time(text, NOW, "--until")
