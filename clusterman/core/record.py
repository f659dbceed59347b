"""One cycle, as it is printed and stored."""

from typing import Final

from msgspec import Struct, structs

from clusterman.core.plan import Outcome, Plan
from clusterman.core.wording import moment

RECORD_VERSION: Final = 1
FAILURES: Final = frozenset({"observation_failed", "signal_failed", "store_failed"})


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
    # Actions that ended since the previous record, whichever cycle began them.
    outcomes: tuple[Outcome, ...] = ()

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
