"""The answers of `why` and `history`."""

import contextlib
import itertools
import math
import re
import sys
import time
from collections.abc import Iterator

from msgspec import Struct
from rich.text import Text

from clusterman.cli.options import PoolOptions
from clusterman.cli.views.output import columns, print_json, printable, show, warn
from clusterman.cli.views.record import print_record
from clusterman.config.locating import choices
from clusterman.core.record import Record
from clusterman.core.wording import duration, moment
from clusterman.errors import ConfigError, StorageError
from clusterman.history import records_backwards
from clusterman.operations.inspection import onlooker, recent_cycles, warn_if_unheard
from clusterman.planner.reports.why import Explanation, explain_node, explain_pod, node_in_plan, pod_in_plan, spellings
from clusterman.times import parse_past
from clusterman.wiring.adapters import Adapters


class Filter(Struct, frozen=True, kw_only=True):
    changes: bool
    failed: bool
    reason: str | None
    node: str | None
    dry_runs: bool | None

    def admits(self, record: Record) -> bool:
        return (
            (record.eventful or not self.changes)
            and not (self.failed and record.ok)
            and self.dry_runs in (None, record.dry_run)
            and (self.reason is None or self.reason.lower() in _codes(record))
            and (self.node is None or _mentions(record, self.node.removeprefix("node/")))
        )


def history(
    named: PoolOptions, start: str | None, end: str | None, limit: int, wanted: Filter, *, as_json: bool
) -> None:
    now = time.time()
    first, last = parse_past(start, now, "--since") if start else 0, _through(end, now, "--until")
    if first > last:
        raise ConfigError(f"--since ({moment(first)}) is after --until ({moment(last)}); swap them")
    pool, seen = named.adapters(), set[str]()

    def matching() -> Iterator[Record]:
        for record in records_backwards(pool.store, first, last):
            seen.update(_codes(record))
            if wanted.admits(record):
                yield record

    found = list(itertools.islice(matching(), limit))
    for record in reversed(found):
        if as_json:
            print_json(record)
        else:
            kind = " (dry run)" if record.dry_run else ""
            details = [reason.message for reason in record.reasons] + [each.message for each in record.outcomes]
            print(printable(f"{record.time}{kind}  " + "; ".join([record.headline, *details])))
    if not found:
        known = f"; {choices(wanted.reason, seen, 'reasons in that time')}" if wanted.reason and seen else ""
        print(f"no decision in {pool.store_name} matches{known}", file=sys.stderr)


def why(named: PoolOptions, subject: str | None, at: str | None, *, as_json: bool) -> None:
    kind, name = _parse_subject(subject) if subject else (None, "")
    when = _through(at, time.time(), "--at") if at else None
    pool = named.adapters()
    if kind is None:
        record, note = _decision(pool, when)
        print_json(record) if as_json else print_record(record, note)
        return
    explanation = _explain_now(pool, kind, name) if when is None else _explain_then(pool, kind, name, when)
    print_json(explanation) if as_json else _print_explanation(explanation)
    if when is None:
        with contextlib.suppress(StorageError):  # which is among the decision's doubts
            warn_if_unheard(pool, "none may act on this")


def _through(text: str | None, now: float, flag: str) -> float:
    """Times are printed in whole seconds, so one that is pasted back includes its second."""
    return math.floor(parse_past(text, now, flag)) + 0.999999 if text else now + 3600


def _parse_subject(subject: str) -> tuple[str, str]:
    kind, _, name = subject.strip().partition("/")
    kind = {"node": "node", "nodes": "node", "pod": "pod", "pods": "pod"}.get(kind.lower(), "")
    if not kind or not name or name.count("/") > (kind == "pod"):
        raise ConfigError(f"{subject!r:.80} is not a subject; write node/NAME or pod/NAMESPACE/NAME")
    return kind, f"default/{name}" if kind == "pod" and "/" not in name else name


def _decision(pool: Adapters, when: float | None) -> tuple[Record, str]:
    now = time.time()
    latest = list(itertools.islice(records_backwards(pool.store, 0, when or now + 3600), 30))
    if not latest and when is not None:
        ever = "none is recorded at all" if not pool.store.records(0, now, 1) else "see `clusterman history`"
        raise ConfigError(f"--at: {pool.store_name} has no decision from {moment(when)} or before; {ever}")
    if not latest:
        with onlooker(pool) as looking:
            return looking.inputs().decision(), "none is recorded; this is what one would be now"
    # Somebody's dry run, or an idle look at a new pod, should not hide the daemon's own decision.
    near = [record for record in latest if latest[0].timestamp - record.timestamp <= 2 * pool.settings.period_seconds]
    record = min(near, key=lambda record: (record.dry_run, record.growth_only and not record.eventful))
    if when is None and not recent_cycles(pool):
        warn(f"no daemon has used {pool.store_name} lately")
    notes = [f"{duration(now - record.timestamp)} ago", *["a dry run"] * record.dry_run]
    return record, ", ".join(notes + ["for growth only"] * record.growth_only)


def _explain_now(pool: Adapters, kind: str, name: str) -> Explanation:
    with onlooker(pool) as looking:
        inputs = looking.inputs()
    survey = inputs.pool_state()
    plan = inputs.decision(survey)
    if kind == "pod":
        if explanation := explain_pod(survey, plan, name):
            return explanation
        if pool.settings.mesos:
            tasks = choices(name, (pod.key for node in survey.snapshot.cluster.nodes for pod in node.pods), "tasks")
            raise ConfigError(f"there is no running task {name}; write pod/FRAMEWORK/TASK_ID; {tasks}")
        pending = choices(name, (pod.key for pod in survey.snapshot.cluster.pending), "unschedulable pods")
        raise ConfigError(
            f"there is no running or unschedulable pod {name}: it may have finished, be gated, or be too new; {pending}"
        )
    if explanation := explain_node(survey, plan, name):
        return explanation
    known = choices(name, (member.name for member in survey.members()), "pool's nodes")
    raise ConfigError(f"there is no node {name}; for one that has gone, see `clusterman history --node`; {known}")


def _explain_then(pool: Adapters, kind: str, name: str, when: float) -> Explanation:
    record, _ = _decision(pool, when)
    return (node_in_plan if kind == "node" else pod_in_plan)(record, name) or Explanation(
        subject=f"{kind}/{name}",
        timestamp=record.timestamp,
        fate="not_mentioned",
        summary=f"is not named in that decision ({record.headline})",
        reasons=record.reasons,
    )


def _print_explanation(found: Explanation) -> None:
    moves = [(pod, f"fits on {node}") for pod, node in sorted(found.moves.items())]
    groups = [
        (fit.group, Text(fit.message, "green" if fit.growing else "" if fit.can_hold else "red"))
        for fit in found.groups
    ]
    sections = [
        (f"Why, at {moment(found.timestamp)}", [Text(reason.message) for reason in found.reasons]),
        ("If it went", [Text(reason.message) for reason in found.if_removed] + columns(moves)),
        ("Groups", columns(groups)),
    ]
    show(Text.assemble((found.subject, "bold"), " ", found.summary), sections)


def _codes(record: Record) -> set[str]:
    lists = (record.removals, record.kept, record.withdrawals, record.pending)
    return {reason.code for reason in record.reasons} | {entry.reason.code for entries in lists for entry in entries}


def _mentions(record: Record, name: str) -> bool:
    return node_in_plan(record, name) is not None or any(
        name in spellings(word, outcome.subject)
        for outcome in record.outcomes
        for word in re.findall(r"[\w.-]*\w", outcome.message)
    )
