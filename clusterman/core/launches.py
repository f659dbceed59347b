"""What came of the requests to launch. This is a stored format: add fields with defaults, and change none."""

from msgspec import Struct

from clusterman.core.offerings import Offering, Unavailable


class Launched(Struct, frozen=True):
    id: str
    offering: Offering


class LaunchReport(Struct, frozen=True, omit_defaults=True):
    """The cloud's reply to one Launch. It is empty if there was no reply."""

    token: str
    instances: tuple[Launched, ...] = ()
    unavailable: tuple[Unavailable, ...] = ()
