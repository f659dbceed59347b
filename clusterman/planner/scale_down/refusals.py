"""Groups that have refused to terminate an instance. Draining their nodes would evict pods for nothing."""

from collections.abc import Iterator
from typing import Final

from clusterman.core.memory import Backoff
from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.wording import duration
from clusterman.planner.blockers import Blocker, Scope
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import Member
from clusterman.planner.pool.state import PoolState

# A node with pods is tried only if no empty node has been tried for this long.
_BUSY_RETRY_SECONDS: Final = 2 * 3600
_MAX_BUSY_RETRY_SECONDS: Final = 6 * 3600
# If nothing has needed removing for this long, the refusal is forgotten and its alert ends.
_REMEMBER_SECONDS: Final = _MAX_BUSY_RETRY_SECONDS + 3600


def refusal_blocker(ledger: Ledger, member: Member) -> Blocker | None:
    """After a refusal, a group removes one instance at a time, and rarely, until one is terminated."""
    refusal, now = ledger.pool.memory.refusals.get(member.group), ledger.pool.now
    busy = member.node is not None and any(not pod.terminating for pod in member.node.load.tasks)
    if refusal is None or (busy and member.interrupted):
        return None
    retry_at = refusal.until
    if busy:
        retry_at = refusal.since + min(_BUSY_RETRY_SECONDS * refusal.strikes, _MAX_BUSY_RETRY_SECONDS)
    if now < retry_at:
        retry = f"{'a node with pods' if busy else 'an empty node'} is tried in {duration(retry_at - now)}"
    elif any(other.group == member.group for other, _ in ledger.removals):
        retry = "another node is being tried"
    else:
        return None
    return Blocker(ReasonCode.CANNOT_TERMINATE, f"{member.group} refused to terminate an instance; {retry}", Scope.POOL)


def refusal_alerts(pool: PoolState) -> Iterator[Reason]:
    for group, refusal in sorted(remembered_refusals(pool).items()):
        message = (
            f"{group} refused to terminate an instance, so its drains have stopped ({refusal.cause}); "
            "check the IAM policy and the group's tags with `clusterman doctor`"
        )
        yield Reason(ReasonCode.CANNOT_TERMINATE, message)


def remembered_refusals(pool: PoolState) -> dict[str, Backoff]:
    return {
        group: refusal
        for group, refusal in pool.memory.refusals.items()
        if group in pool.groups and pool.now - refusal.since < _REMEMBER_SECONDS
    }
