"""A fleet's target capacity, made to behave like an Auto Scaling group's desired capacity.

A change to a fleet takes time. Meanwhile the fleet reports its old target, refuses other changes, and would replace a
terminated instance. So a decrement has two steps: lower the target, then terminate when the new target is active.
Between the steps, the lowered amount is *credit*. It still counts as desired capacity, and the next termination spends
it instead of lowering the target again. If credit expires or is lost in a restart, it appears as capacity above the
target, which can be removed without lowering the target.
"""

from typing import Final

from msgspec import Struct, structs

# EC2 is eventually consistent. If a change is still not visible after this long, we assume that it did not happen.
_ACCEPTED_TIMEOUT_SECONDS: Final = 120
_UNCONFIRMED_TIMEOUT_SECONDS: Final = 30
_CREDIT_SECONDS: Final = 120
# A waiting drain retries more often than this.
_WAITING_SECONDS: Final = 30


class Change(Struct, frozen=True):
    target: int
    time: float
    accepted: bool
    credit: int  # the change in credit; negative if it cancels credit


class FleetTarget:
    """Not thread-safe."""

    def __init__(self, reported: int, modifying: bool, now: float) -> None:
        self.reported = reported
        self.modifying_since = now if modifying else None
        self.credit = 0
        self._credit_at = now
        self._change: Change | None = None
        self._waiting: dict[str, tuple[int, float]] = {}
        # A change already in progress at our first read may be the first step of the previous process's decrement.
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
            # If someone else lowered the target, the waiting drains do not need to lower it again.
            credit = max(self.credit + self.reported - reported, 0)
            self._change, self.credit = None, credit if self._inherited else min(credit, self._waiting_weight(now))
        elif change and now - change.time > (
            _ACCEPTED_TIMEOUT_SECONDS if change.accepted else _UNCONFIRMED_TIMEOUT_SECONDS
        ):
            self._change = None
        elif now - self._credit_at > _CREDIT_SECONDS:
            self.credit = 0
        self.reported, self.modifying_since, self._inherited = reported, None, False

    def requested(self, target: int, now: float, *, credit: int) -> None:
        self._change = Change(target, now, accepted=False, credit=credit)

    def answered(self, *, accepted: bool) -> None:
        self._change = structs.replace(self._change, accepted=True) if self._change and accepted else None

    def wait_to_terminate(self, instance_id: str, weight: int, now: float) -> int:
        """Returns how far the target must still fall for all waiting drains, so that they share one change."""
        self._credit_at = now
        self._waiting[instance_id] = weight, now
        return self._waiting_weight(now) - self.credit

    def spend(self, instance_id: str, weight: int) -> None:
        self._waiting.pop(instance_id, None)
        self.credit = max(self.credit - weight, 0)

    def _waiting_weight(self, now: float) -> int:
        self._waiting = {other: entry for other, entry in self._waiting.items() if now - entry[1] <= _WAITING_SECONDS}
        return sum(weight for weight, _ in self._waiting.values())
