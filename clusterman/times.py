"""Times as people type them. One without a zone is UTC, so that a command means the same everywhere."""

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
_TIME_OF_DAY: Final = re.compile(r"\d\d?:\d\d(:\d\d)?z?")
_DAYS: Final = {"now": 0, "today": 0, "yesterday": -1, "tomorrow": 1}
_LATEST: Final = 2**37


def seconds_in(text: str) -> float | None:
    """The length of an interval such as `90s` or `1h 30m`; None if the text is not one."""
    text = text.strip().lower()
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _UNITS for _, unit in parts):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def parse_time(text: str, now: float, what: str) -> float:
    """`what` names the flag or key, for the error."""
    phrase = text.strip().lower()
    if phrase in _DAYS:
        return now + _DAYS[phrase] * 86400
    interval = seconds_in(phrase.removeprefix("in ").lstrip("+-").removesuffix(" ago"))
    if interval is not None and interval < _LATEST:
        return now - interval if phrase.startswith("-") or phrase.endswith(" ago") else now + interval
    try:
        if _TIME_OF_DAY.fullmatch(phrase):
            return _next_time_of_day(phrase.removesuffix("z"), now)
        if re.fullmatch(r"\d{9,10}", phrase):
            return float(phrase)
        if re.match(r"\d{4}[-/]", phrase):
            return arrow.get(phrase.upper().removesuffix(" UTC")).timestamp()
    except (ValueError, OverflowError):
        pass
    raise ConfigError(f"{what}: {text!r:.60} is not a time; write one like 30m, -2h, 03:10 or 2026-03-01T08:00:00Z")


def parse_past(text: str, now: float, what: str) -> float:
    """As `parse_time`, but a bare interval or time of day reaches back."""
    phrase = text.strip().lower()
    when = parse_time(f"-{phrase}" if seconds_in(phrase) is not None else text, now, what)
    if _TIME_OF_DAY.fullmatch(phrase):
        return when - 86400
    if when < 0:
        raise ConfigError(f"{what}: {text!r:.60} is before 1970; write a later time")
    return when


def _next_time_of_day(text: str, now: float) -> float:
    hour, minute, second = [*map(int, text.split(":")), 0][:3]
    today = arrow.get(now).replace(hour=hour, minute=minute, second=second, microsecond=0).timestamp()
    return today if today > now else today + 86400
