"""What `migrate` prints."""

from clusterman.cli.views.output import print_json, say, warn
from clusterman.core.wording import count, some
from clusterman.operations.migrate import Started


def print_started(started: Started, *, as_json: bool) -> None:
    name, condition, due, at_once = started.name, started.condition, started.due, started.at_once
    if as_json:
        print_json({"name": name, "condition": condition, "nodes": due, "unknown": started.unknown, "at_once": at_once})
    else:
        say(
            f"{len(due):,} of {count(started.selected, 'node')} fail {condition}"
            + (f": {some(due, 10)}" if due else "")
        )
        if started.existed:
            say(f"migration {name} asks for that already")
        elif due:
            verb = f"migration {name} replaces" if name else "a migration would replace"
            say(f"{verb} them {at_once} at a time; follow it with `clusterman status --show-migrations`")
    warn(*started.warnings)
