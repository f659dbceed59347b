"""What `signal test` prints."""

from collections.abc import Iterator, Sequence

from msgspec import structs
from rich.text import Text

from clusterman.cli.views.output import columns, print_json, say, show
from clusterman.core.record import Record
from clusterman.core.wording import count, figure, moment
from clusterman.readings import Answer


def print_answers(record: Record, answers: Sequence[Answer], *, as_json: bool) -> None:
    for answer in answers:
        if as_json:
            print_json(_entry(answer))
        else:
            show(Text(answer.source.name), [("", columns(_rows(answer)))], most=None)
    if not as_json:
        wanted = figure(record.wanted_target or 0)
        say(f"Together: {_amounts(record.request.stated())}, for which the pool wants {wanted}")


def _entry(answer: Answer) -> dict[str, object]:
    context = answer.context
    # Only the parameters' names, because their values may be secrets.
    given = context and {"parameters": sorted(context.parameters), "metrics": context.metrics, "pool": context.pool}
    return {"signal": answer.source.name, "inputs": given, "request": answer.request, "error": answer.error}


def _amounts(amounts: dict[str, float]) -> str:
    return ", ".join(f"{figure(n)} {name}" for name, n in amounts.items() if n) or ("zero" if amounts else "no opinion")


def _rows(answer: Answer) -> Iterator[tuple[str, str]]:
    if context := answer.context:
        pool = context.pool
        for title, resources in (("total", pool.total), ("allocated", pool.allocated), ("pending", pool.pending)):
            yield title, _amounts(structs.asdict(resources))
        if context.parameters:
            yield "parameters", ", ".join(context.parameters)
        for name, points in context.metrics.items():
            latest = f", the latest {points[-1][1]} at {moment(points[-1][0])}" if points else ""
            yield "metric", f"{name}: {count(len(points), 'point')}{latest}"
    yield ("asks for", _amounts(answer.request.stated())) if answer.request else ("FAILED", str(answer.error))
