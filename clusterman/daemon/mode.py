from msgspec import Struct


class Mode(Struct, frozen=True, kw_only=True):
    """The flags of `clusterman autoscale` that say how it runs."""

    once: bool = False
    dry_run: bool = False
    as_json: bool = False
    leader_elect: bool = False
