"""Two changes to typer's commands: an option cannot have two values, and a flag's help shows no value."""

import copy
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption

# The types of typer's context and parameters are private, and differ between its versions.


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_conflicts(self, ctx, args)
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_flag_types(self, ctx)
        super().format_help(ctx, formatter)


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_conflicts(self, ctx, args)
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_flag_types(self, ctx)
        super().format_help(ctx, formatter)


def _refuse_conflicts(command: Command | Group, ctx: Any, args: list[str]) -> None:
    """The parser would keep only the last value, so parse once more as if each option were repeatable."""
    if ctx.resilient_parsing:
        return
    parser = command.make_parser(ctx)
    single = [copy.copy(each) for each in command.params if isinstance(each, TyperOption) and not each.multiple]
    for option in single:
        option.multiple = True
        option.add_to_parser(parser, ctx)
    given = parser.parse_args(args=list(args))[0]
    # Some options can also come before the subcommand.
    earlier = {} if ctx.parent is None else ctx.meta.get(__name__, {})
    ctx.meta[__name__] = earlier | given
    for option in single:
        name = option.name or ""
        values = list(dict.fromkeys([*earlier.get(name, ()), *given.get(name, ())]))
        if len(values) > 1 and option.secondary_opts:
            ctx.fail(f"{option.opts[0]} and {option.secondary_opts[0]} contradict each other; pass only one")
        if len(values) > 1:
            ctx.fail(f"{option.opts[0]} takes one value, but was given {values[0]!r:.60} and {values[1]!r:.60}")


def _hide_flag_types(command: Command | Group, ctx: Any) -> None:
    """typer 0.29 would show `--version <bool>`, although a flag takes no value."""
    for each in command.get_params(ctx):
        if isinstance(each, TyperOption) and each.is_flag:
            each.metavar = ""
