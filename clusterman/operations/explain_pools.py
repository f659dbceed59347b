"""`why` for several pools."""

from msgspec import structs

from clusterman.core.record import PoolId
from clusterman.errors import ConfigError
from clusterman.operations import explain
from clusterman.operations.pool_set import PoolSet
from clusterman.planner.reports.why import Explanation

# These answers are the same in every pool that does not have the subject.
_NOT_OURS = ("not_in_pool", "not_mentioned")
_OF_ANY_POOL = ("bound", "nominated", "pod_rejected")


def decisions_among(pools: PoolSet, when: float | None) -> dict[PoolId, explain.Chosen]:
    recorded = pools.each(lambda pool: explain.recorded_decision(pool, when))
    for inputs in () if all(recorded.values()) else pools.inputs():
        recorded[inputs.pool] = recorded[inputs.pool] or explain.decision_now(inputs)
    return {pool: chosen for pool, chosen in recorded.items() if chosen}


def explain_among(pools: PoolSet, kind: str, name: str, when: float | None) -> list[tuple[PoolId | None, Explanation]]:
    """The answer of each pool that has the subject, or one answer with no pool. Empty if every pool has failed."""
    answers = _now(pools, kind, name) if when is None else _then(pools, kind, name, when)
    if own := [(pool, found) for pool, found in answers.items() if found.fate not in _NOT_OURS + _OF_ANY_POOL]:
        return list(own)
    if not answers:
        return []
    found = next(iter(answers.values()))
    if found.fate == "not_mentioned":
        found = structs.replace(found, summary="is not named in any pool's decision at that time", reasons=())
    elif found.fate == "not_in_pool":
        cause = f": {found.summary.partition(': ')[2]}" if kind == "pod" else ""
        found = structs.replace(found, summary=f"belongs to none of these pools{cause}", groups=())
    return [(None, found)]


def _now(pools: PoolSet, kind: str, name: str) -> dict[PoolId, Explanation]:
    answers, unknown = {}, []
    for inputs in pools.inputs():
        try:
            answers[inputs.pool] = explain.explain_from(inputs, kind, name)
        except ConfigError as error:  # only its own pool knows an instance that has no node
            unknown.append(error)
    if unknown and not answers:
        raise unknown[0]
    return answers


def _then(pools: PoolSet, kind: str, name: str, when: float) -> dict[PoolId, Explanation]:
    return pools.each(lambda pool: explain.explain_then(pool, kind, name, when))
