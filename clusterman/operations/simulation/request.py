"""What `simulate` or `tune` was asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from clusterman.traces.columns import Conventions


@dataclass(frozen=True, kw_only=True)
class SimulationRequest:
    """Text is kept as it was typed. Errors name the command-line option that a field comes from."""

    # The source of the demand.
    demand: Path | None = None
    pods: Path | None = None
    prometheus: str | None = None
    queries: Sequence[str] = ()
    metrics_files: Sequence[Path] = ()
    start_time: str | None = None
    end_time: str | None = None
    conventions: Conventions = Conventions()  # noqa: RUF009

    # A real pool, whose config and recorded metrics are used.
    cluster: str | None = None
    pool: str = "default"
    together: Sequence[str] | None = None  # pools that run as in one process. Empty for all of them
    scheduler: str | None = None
    directory: Path | None = None
    service_file: Path | None = None

    # The simulated pool.
    pool_configs: Sequence[Path] = ()
    overrides: Sequence[str] = ()
    nodes: Sequence[str] = ()
    join_delay: tuple[float, float] | None = None  # the mean and the standard deviation, in seconds
    seed: int = 0

    report: Path | None = None
