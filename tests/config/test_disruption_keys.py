from datetime import datetime

import pytest

from clusterman import PoolId
from clusterman.config.loading import load_simulation
from clusterman.core.disruption import Disruption, NodeLimit
from clusterman.core.policy import BadCondition
from clusterman.core.wording import moment
from clusterman.errors import ConfigError


def load(*overrides, base=None):
    return load_simulation(PoolId("c", "p"), None, None, overrides, base).policy


def closed_until(window, time, cause=Disruption.DRIFT):
    policy = load(f"disruption={{time_zone: Europe/Berlin, windows: [{window}]}}").disruption
    until = policy.closed_until(cause, datetime.fromisoformat(time).timestamp())
    return until and moment(until)


@pytest.mark.parametrize(
    ("window", "time", "opens"),
    [
        ("{days: Mon-Fri, hours: 09:00-17:00}", "2026-07-03T14:59:59Z", None),
        ("{days: Mon-Fri, hours: 09:00-17:00}", "2026-07-03T15:00:00Z", "2026-07-06T07:00:00Z"),
        ("{days: Mon-Fri, hours: 09:00-17:00}", "2026-01-02T07:59:00Z", "2026-01-02T08:00:00Z"),
        ("{days: Fri, hours: 22:00-06:00}", "2026-07-04T03:00:00Z", None),  # it opened the day before
        ("{days: Fri, hours: 22:00-06:00}", "2026-07-03T03:00:00Z", "2026-07-03T20:00:00Z"),
        ("{days: Sat}, {days: Sun}", "2026-07-04T22:00:00Z", None),
        # The clocks go from 02:00 to 03:00 on March 29, and from 03:00 back to 02:00 on October 25.
        ("{hours: 02:30-05:00}", "2026-03-29T00:00:00Z", "2026-03-29T01:30:00Z"),
        ("{days: Sun, hours: 02:00-03:00}", "2026-03-22T12:00:00Z", "2026-04-05T00:00:00Z"),
        ("{hours: 02:00-02:30}", "2026-10-25T00:10:00Z", None),
        ("{hours: 02:00-02:30}", "2026-10-25T01:10:00Z", "2026-10-26T01:00:00Z"),
        ("{days: Sun}", "2026-10-25T22:59:00Z", None),
    ],
)
def test_when_a_window_opens(window, time, opens):
    assert closed_until(window, time) == opens


def test_a_window_limits_repair_only_if_it_names_it():
    assert closed_until("{days: Sun}", "2026-07-01T12:00:00Z", Disruption.REPAIR) is None
    assert closed_until("{days: Sun, causes: [Repair]}", "2026-07-01T12:00:00Z", Disruption.REPAIR)


@pytest.mark.parametrize(
    "days", ["Fri-Mon", "'friday \N{EN DASH} MONDAY'", "[Mon, Fri-Sun]", "'sat, Sun,mon , Fri'", "Fri to Mon"]
)
def test_spellings_of_days(days):
    assert load(f"disruption.windows=[{{days: {days}}}]").disruption.windows[0].days == (0, 4, 5, 6)


@pytest.mark.parametrize("status", ["False", "'false'", "'False'"])
def test_a_conditions_status_may_be_quoted_or_not(status):
    repair = load(f"repair={{after_seconds: 60, conditions: [{{type: KernelReady, status: {status}}}]}}").repair
    assert repair.conditions == (BadCondition("KernelReady", "False", 60),)


def test_a_share_is_rounded_up():
    assert [NodeLimit(percent=10).of(size) for size in (0, 1, 10, 11, 30)] == [0, 1, 1, 2, 3]


def test_a_policy_can_be_written_as_keys_again():
    policy = load(
        "repair={enabled: true, max_unhealthy: 3, dead_after_seconds: inf, conditions: [{type: A, status: Unknown}]}",
        "drift.enabled=true",
        "disruption={max_nodes: 7.5%, windows: [{days: Sat}, {hours: 9:00 - 24:00}, {hours: 22:00-06:30}]}",
    )
    assert load(base=policy) == policy


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("disruption.max_nodes=0.1", "share such as 10%"),
        ("disruption.max_nodes=-1", "share such as 10%"),
        ("repair.max_unhealthy=120%", "share such as 10%"),
        ("repair.dead_after_seconds=0", "600 or more"),
        ("repair.conditions=[{type: KernelReady}]", "needs status"),
        ("repair.conditions=[{type: KernelReady, status: bad}]", r"conditions\[0\].status"),
        ("repair.conditions=[{type: Ready, status: False}]", "always watched"),
        ("disruption.time_zone=CEST", "like Europe/Berlin"),
        ("disruption.windows=[{days: Mo-Fr}]", r"windows\[0\].days"),
        ("disruption.windows=[{days: []}]", "days of the week"),
        ("disruption.windows=[{days: Sat, hours: 9-17}]", "24-hour clock"),
        ("disruption.windows=[{hours: 09:00-09:00}]", "two different times"),
        ("disruption.windows=[{hours: 22:00-30:00}]", "24-hour clock"),
        ("disruption.windows=[{causes: [upgrade]}]", "a list of any of repair"),
    ],
)
def test_errors_say_what_to_write(override, words):
    with pytest.raises(ConfigError, match=words):
        load(override)
