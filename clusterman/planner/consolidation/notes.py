"""A replacement in words."""

from collections import Counter
from collections.abc import Iterable

from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import Replacement, Stage
from clusterman.core.wording import count, money, some


def replacement_note(replacement: Replacement) -> Reason:
    old = _types(node.type for node in replacement.old)
    new = _types(f"{node.type}{' (spot)' * (node.market == 'spot')}" for node in replacement.new)
    what = f"replacing {old} with {new}" if new else f"removing {old}"
    gain = f"{money(replacement.saving)} an hour for {count(replacement.evictions, 'eviction')}"
    match replacement.stage:
        case Stage.DONE:
            return Reason(ReasonCode.REPLACEMENT_DONE, f"finished {what}, which saves {gain}")
        case Stage.ABANDONED:
            return Reason(ReasonCode.REPLACEMENT_ABANDONED, f"stopped {what}: {replacement.note}")
        case Stage.LAUNCHING:
            return Reason(ReasonCode.REPLACING, f"{what}, to save {gain}; {replacement.note or 'launching'}")
        case Stage.DRAINING:
            return Reason(ReasonCode.REPLACING, f"{what}, to save {gain}; draining")


def _types(names: Iterable[str]) -> str:
    return some([f"{number} {name or 'node'}" for name, number in Counter(names).most_common()], 4)
