"""Parses times as people type them. A time without a zone is UTC, so a command means the same on every host."""

import re
from typing import Final

import arrow

from clusterman.errors import ConfigError

_UNITS: Final = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 604800),
}
_PART: Final = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)\s*([a-z]+)[\s,]*")
_TIME_OF_DAY: Final = re.compile(r"(\d\d?:\d\d(:\d\d)?)(z| ?utc)?")
_DAYS: Final = {"now": 0, "yesterday": -1, "tomorrow": 1}
_LATEST: Final = 253_402_300_799  # the end of 9999, after which no time can be printed


def seconds_in(text: str) -> float | None:
    """The length of an interval such as `90s` or `1h 30m`; None if the text is not one."""
    text = text.strip().lower()
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _UNITS for _, unit in parts):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def parse_time(text: str, now: float, what: str) -> float:
    """`what` names the flag or key, for the error."""
    try:
        when = _read(text.strip().lower(), now)
    except (ValueError, OverflowError):
        when = None
    if when is None:
        raise ConfigError(f"{what}: {text!r:.60} is not a time; write one like 30m, -2h, 03:10 or 2026-03-01T08:00:00Z")
    if not 0 <= when <= _LATEST:
        raise ConfigError(f"{what}: {text!r:.60} is out of range; write a time from 1970 to 9999")
    return when


def parse_past(text: str, now: float, what: str) -> float:
    """Like `parse_time`, but a bare interval or time of day is in the past."""
    phrase = text.strip().lower()
    when = parse_time(f"-{phrase}" if seconds_in(phrase) is not None else text, now, what)
    return when - 86400 if _TIME_OF_DAY.fullmatch(phrase) else when


def _read(phrase: str, now: float) -> float | None:
    if phrase == "today":
        return now - now % 86400
    if phrase in _DAYS:
        return now + _DAYS[phrase] * 86400
    if (interval := seconds_in(re.sub(r"^(in |\+)", "", phrase))) is not None:
        return now + interval
    if (interval := seconds_in(re.sub(r"^-| ago$", "", phrase))) is not None:
        return now - interval
    if time_of_day := _TIME_OF_DAY.fullmatch(phrase):
        return _next_time_of_day(time_of_day[1], now)
    if re.fullmatch(r"\d{9,10}", phrase):
        return float(phrase)
    if re.match(r"\d{4}[-/]", phrase):
        # `date` and git put a space before the offset.
        return arrow.get(re.sub(r" (?=[+-]\d)| UTC$", "", phrase.upper())).timestamp()
    return None


def _next_time_of_day(text: str, now: float) -> float:
    hour, minute, second = [*map(int, text.split(":")), 0][:3]
    today = arrow.get(now).replace(hour=hour, minute=minute, second=second, microsecond=0).timestamp()
    return today if today > now else today + 86400
