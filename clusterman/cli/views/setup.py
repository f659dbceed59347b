"""What `init` and `doctor` print."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text

from clusterman.cli.views.output import Line, Section, columns, say, show, table, warn
from clusterman.config.locating import SERVICE_FILE_VARIABLE
from clusterman.core.wording import count, some
from clusterman.operations.findings import Finding, Level

if TYPE_CHECKING:
    from clusterman.operations.first_config.writing import FirstConfig

_STYLES = {Level.OK: "green", Level.WARN: "yellow", Level.FAIL: "bold red", Level.SKIP: "dim"}


def print_first_config(config: "FirstConfig", directory: Path) -> None:
    pools = [
        (
            name,
            str(pool.nodes),
            "-" if pool.usage is None else f"{pool.usage:.0%}",
            f"{pool.setpoint:g}",
            some(pool.groups, 5),
        )
        for name, pool in config.pools.items()
    ]
    left = columns(config.left.items())
    if config.unmanaged_nodes:
        left.append(Text(f"{count(config.unmanaged_nodes, 'node')} in all, of groups that are left or of no group"))
    sections: list[Section] = [
        ("Pools", table(("pool", "nodes", "usage", "setpoint", "groups"), pools)),
        ("New direct groups, which need the IAM statements in docs/direct-launch.md", _direct_groups(config)),
        ("Left alone", left),
    ]
    if flags := config.flags:
        origin = f"Cluster Autoscaler ({config.autoscaler or 'found by its tags'})"
        defaults = Text(f"its defaults{' for the other flags' * bool(flags.carried)}; each key has a comment")
        sections += [
            (f"Carried over from {origin}", [*columns(flags.carried), defaults]),
            ("Flags with no equivalent (see docs/from-cluster-autoscaler.md)", columns(flags.dropped)),
        ]
    title = Text(f"Wrote {count(len(config.files), 'file')} for cluster {config.cluster} to {directory}", "bold")
    show(title, sections, most=None)
    warn(*config.warnings)
    which = "--all-pools" if len(config.pools) > 1 else f"--pool {next(iter(config.pools))}"
    say("Read the pool files, and then check them and start a dry run. Neither changes anything:")
    say("")
    say(f"  export {SERVICE_FILE_VARIABLE}={shlex.quote(str((directory / 'clusterman.yaml').absolute()))}")
    say(f"  clusterman doctor --cluster {config.cluster} {which}")
    say(f"  clusterman autoscale --cluster {config.cluster} {which} --dry-run")
    if not config.consolidates:
        say("")
        say("These files keep the cluster as it is. To lower its cost, run init with --force --savings pack.")


def _direct_groups(config: "FirstConfig") -> list[Line]:
    entries = ((name, each["ec2"]) for name, pool in config.pools.items() for each in pool.direct_entries)
    rows = [
        (name, entry["name"], entry["like_group"], *entry["markets"], some(entry.get("instance_types", ["c, m and r"])))
        for name, entry in entries
    ]
    return table(("pool", "name", "like", "market", "types"), rows)


def print_findings(title: str, findings: Iterable[Finding]) -> None:
    lines = []
    for finding in findings:
        level = (f"{finding.level:6}", _STYLES[finding.level])
        lines.append(Text.assemble(level, f"{finding.check}: {finding.message}"))
        lines += [Text(f"      hint: {finding.cure}", "cyan")] if finding.cure else []
    show(Text(title, "bold"), [("", lines)], most=None)
