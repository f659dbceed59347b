"""The requests to launch, and what came of them. This is a stored format: add fields with defaults, and change none."""

from collections.abc import Callable, Mapping
from typing import Final

from msgspec import Struct, structs

from clusterman.core.offerings import Launch, Offering, Unavailable

# EC2 is eventually consistent. A launch counts as upcoming nodes for this long, unless reads show its instances sooner.
UPCOMING_SECONDS: Final = 300
# When we stop asking about a launch, reads get this long to show what it may have started.
LAST_WAIT_SECONDS: Final = 60


class Launched(Struct, frozen=True):
    id: str
    offering: Offering


class LaunchReport(Struct, frozen=True, omit_defaults=True):
    """The cloud's reply to one Launch. It is empty if there was no reply."""

    token: str
    instances: tuple[Launched, ...] = ()
    unavailable: tuple[Unavailable, ...] = ()


class OpenLaunch(Struct, frozen=True, omit_defaults=True):
    """A launch whose instances the cloud does not list yet. It is stored before it is sent."""

    launch: Launch
    until: float  # when it stops counting as upcoming nodes
    unlisted: tuple[Launched, ...] | None = None  # None until there is a reply
    resent: bool = False

    def is_due(self, now: float) -> bool:
        """Whether to send it again."""
        return self.unlisted is None and now < self.until - LAST_WAIT_SECONDS

    def answered(self, report: LaunchReport, now: float) -> "OpenLaunch":
        return structs.replace(self, unlisted=report.instances, until=now + UPCOMING_SECONDS)

    def refused(self, now: float) -> "OpenLaunch":
        """The refusal of a repeated call does not show that the first call launched nothing."""
        if self.resent:
            return structs.replace(self, until=min(self.until, now + LAST_WAIT_SECONDS))
        return structs.replace(self, unlisted=())


class Launches(Struct, frozen=True, omit_defaults=True):
    open: tuple[OpenLaunch, ...] = ()
    tokens: Mapping[str, float] = {}  # those used lately, and when

    def merged_with(self, older: "Launches") -> "Launches":
        unknown = (each for each in older.open if each.launch.token not in self.tokens)
        return Launches((*self.open, *unknown), {**older.tokens, **self.tokens})

    def with_times(self, past: Callable[[float], float], future: Callable[[float], float]) -> "Launches":
        """Converts each time. `past` is for events, and `future` for ends of waits."""
        return Launches(
            tuple(structs.replace(each, until=future(each.until)) for each in self.open),
            {token: past(time) for token, time in self.tokens.items()},
        )
