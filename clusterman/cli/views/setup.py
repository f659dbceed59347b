"""What `init` and `doctor` print."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text

from clusterman.cli.views.output import say, show
from clusterman.config.locating import SERVICE_FILE_VARIABLE
from clusterman.core.wording import count, some
from clusterman.operations.findings import Finding, Level

if TYPE_CHECKING:
    from clusterman.operations.first_config import FirstConfig

_STYLES = {Level.OK: "green", Level.WARN: "yellow", Level.FAIL: "bold red", Level.SKIP: "dim"}


def print_first_config(config: "FirstConfig", directory: Path) -> None:
    for pool, groups in config.groups_by_pool.items():
        say(f"pool {pool}: {some(groups, 5)}")
    if config.unmanaged_nodes:
        say(f"{count(config.unmanaged_nodes, 'node')} in no worker group will be left alone")
    say(f"wrote {count(len(config.files), 'file')} to {directory}. Check the limits in each pool file, and then:")
    say("")
    say(f"  export {SERVICE_FILE_VARIABLE}={shlex.quote(str((directory / 'clusterman.yaml').absolute()))}")
    say(f"  clusterman doctor --cluster {config.cluster} --pool {config.largest_pool}")


def print_findings(title: str, findings: Iterable[Finding]) -> None:
    lines = []
    for finding in findings:
        level = (f"{finding.level:6}", _STYLES[finding.level])
        lines.append(Text.assemble(level, f"{finding.check}: {finding.message}"))
        lines += [Text(f"      hint: {finding.cure}", "cyan")] if finding.cure else []
    show(Text(title, "bold"), [("", lines)], most=None)
