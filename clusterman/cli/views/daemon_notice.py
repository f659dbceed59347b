"""The warning that no daemon seems to be running."""

from clusterman.cli.views.output import warn
from clusterman.operations.inspection import no_daemon_warning
from clusterman.wiring.adapters import Adapters


def warn_if_no_daemon(pool: Adapters, consequence: str) -> None:
    if warning := no_daemon_warning(pool, consequence):
        warn(warning)
