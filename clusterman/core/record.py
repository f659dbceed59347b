"""One cycle, as it is printed and stored."""

from typing import Final

from msgspec import Struct, structs

from clusterman.core.plan import ALERTS, Outcome, Plan
from clusterman.core.reasons import ReasonCode
from clusterman.core.wording import moment, some

RECORD_VERSION: Final = 1
# Every kept node is named in a stored record at least this often.
RELIST_SECONDS: Final = 3600
FAILURES: Final = frozenset({ReasonCode.OBSERVATION_FAILED, ReasonCode.SIGNAL_FAILED, ReasonCode.STORE_FAILED})
MANUAL: Final = "manage"  # used in place of the signal's name when an operator set the target


class PoolId(Struct, frozen=True):
    cluster: str
    pool: str
    scheduler: str = "kubernetes"

    def __str__(self) -> str:
        return f"{self.cluster}.{self.pool}.{self.scheduler}"


class Record(Plan, frozen=True, kw_only=True):
    version: int = RECORD_VERSION
    time: str
    cluster: str
    pool: str
    scheduler: str
    dry_run: bool
    ok: bool
    # Actions that finished since the previous record, whichever cycle started them.
    outcomes: tuple[Outcome, ...] = ()
    # In a stored record, the number of kept nodes that `kept` does not name, by reason code.
    kept_omitted: dict[str, int] = {}

    @property
    def kept_count(self) -> int:
        return len(self.kept) + sum(self.kept_omitted.values())

    @property
    def headline(self) -> str:
        current, applied = self.current_target, self.applied_target
        if current is None:
            return "the cycle failed"
        target = f"target stays {current}" if current == applied else f"target {current} to {applied}"
        removed = some([removal.node or removal.instance_id for removal in self.removals])
        launched = some([str(launch) for launch in self.launches])
        return target + (f"; launching {launched}" if launched else "") + (f"; removing {removed}" if removed else "")

    @property
    def summary(self) -> str:
        """Without the alerts and failures."""
        return "; ".join([self.headline, *(r.message for r in self.reasons if r.code not in ALERTS | FAILURES)])

    @property
    def eventful(self) -> bool:
        resized = any(group.desired != group.current_desired for group in self.groups)
        replaced = self.replacement and self.replacement.stage.finished
        acted = self.launches or self.removals or self.withdrawals or self.outcomes
        return bool(resized or replaced or acted or not self.ok)

    @classmethod
    def of(cls, pool: PoolId, plan: Plan, outcomes: tuple[Outcome, ...], *, dry_run: bool) -> "Record":
        failed = any(outcome.failed for outcome in outcomes) or any(r.code in FAILURES for r in plan.reasons)
        return cls(
            **structs.asdict(plan),
            **structs.asdict(pool),
            time=moment(plan.timestamp),
            dry_run=dry_run,
            ok=not failed,
            outcomes=outcomes,
        )
