"""A fleet's target capacity, made to behave like an Auto Scaling group's desired capacity.

A fleet takes a while over each change. Meanwhile it reports the old target, refuses another change, and would replace
an instance that ended. So a decrement is two steps: lower the target, and terminate once that has taken effect. Between
them the lowering is *credit*: it still counts as desired, and the next termination spends it instead of lowering again.
Credit that nobody spends, or that a restart forgets, shows as capacity beyond the target, which needs no lowering.
"""

from typing import Final

from msgspec import Struct, structs

# EC2's reads lag its writes. A change that has left no trace after this long did not happen.
_ACCEPTED_SHOWS_SECONDS: Final = 120
_UNCONFIRMED_SHOWS_SECONDS: Final = 30
_CREDIT_SECONDS: Final = 120
# A drain that is waiting asks more often than this.
_WAITING_SECONDS: Final = 30


class Change(Struct, frozen=True):
    target: int
    time: float
    accepted: bool
    credit: int  # what it adds to the credit, or takes back


class FleetTarget:
    """Not thread-safe."""

    def __init__(self, reported: int, modifying: bool, now: float) -> None:
        self.reported = reported
        self.modifying_since = now if modifying else None
        self.credit = 0
        self._credit_at = now
        self._change: Change | None = None
        self._waiting: dict[str, tuple[int, float]] = {}
        # A change that was under way before we first looked may be the first half of a predecessor's decrement.
        self._inherited = modifying

    @property
    def settling(self) -> bool:
        return self.modifying_since is not None or self._change is not None

    @property
    def desired(self) -> int:
        change = self._change
        return (change.target + change.credit if change and change.accepted else self.reported) + self.credit

    @property
    def spendable(self) -> int:
        return max(self.credit + min(self._change.credit if self._change else 0, 0), 0)

    def observe(self, reported: int, modifying: bool, now: float) -> None:
        change = self._change
        if self.settling:
            self._credit_at = now
        if modifying:
            if self.modifying_since is None:
                self.modifying_since = now
            if change is None and not self._inherited:
                self.reported = reported
            return
        if change and reported == change.target:
            self._change, self.credit = None, max(self.credit + change.credit, 0)
        elif reported != self.reported:
            # Whoever lowered it, the drains that are waiting need not do so again.
            credit = max(self.credit + self.reported - reported, 0)
            self._change, self.credit = None, credit if self._inherited else min(credit, self._awaited(now))
        elif change and now - change.time > (
            _ACCEPTED_SHOWS_SECONDS if change.accepted else _UNCONFIRMED_SHOWS_SECONDS
        ):
            self._change = None
        elif now - self._credit_at > _CREDIT_SECONDS:
            self.credit = 0
        self.reported, self.modifying_since, self._inherited = reported, None, False

    def asking(self, target: int, now: float, *, credit: int) -> None:
        self._change = Change(target, now, accepted=False, credit=credit)

    def answered(self, *, accepted: bool) -> None:
        self._change = structs.replace(self._change, accepted=True) if self._change and accepted else None

    def wait_to_end(self, instance_id: str, weight: int, now: float) -> int:
        """Gives the lowering that all who wait still need, so that one change serves many drains."""
        self._credit_at = now
        self._waiting[instance_id] = weight, now
        return self._awaited(now) - self.credit

    def spend(self, instance_id: str, weight: int) -> None:
        self._waiting.pop(instance_id, None)
        self.credit = max(self.credit - weight, 0)

    def _awaited(self, now: float) -> int:
        self._waiting = {other: entry for other, entry in self._waiting.items() if now - entry[1] <= _WAITING_SECONDS}
        return sum(weight for weight, _ in self._waiting.values())
