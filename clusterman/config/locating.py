"""Finds a pool's files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Final

from clusterman.config.checking import did_you_mean
from clusterman.core.wording import some
from clusterman.errors import ConfigError

_MAX_CHOICES: Final = 20
SCHEDULERS: Final = ("kubernetes", "mesos")
SERVICE_FILE_VARIABLE: Final = "CMAN_ENV_CONFIG_PATH"
_DEFAULT_SERVICE_FILE: Final = Path("/nail/srv/configs/clusterman.yaml")
_DEFAULT_DIRECTORY: Final = Path("/nail/srv/configs/clusterman-clusters")


def beside(file: Path, path: str) -> Path:
    """Resolves a path written in a config file, relative to that file."""
    return file.parent / Path(path).expanduser()


def find_service_file(flag: Path | None) -> Path:
    path = flag or Path(os.environ.get(SERVICE_FILE_VARIABLE) or _DEFAULT_SERVICE_FILE)
    if path == _DEFAULT_SERVICE_FILE and not path.exists():
        raise ConfigError(
            f"there is no service file {path}; pass --env-config-path or set {SERVICE_FILE_VARIABLE}, "
            "or write one with `clusterman init`"
        )
    return path


def pool_directory(service_file: Path, configured: str | None, flag: Path | None) -> Path:
    if flag is not None:
        return flag
    if configured:
        return beside(service_file, configured)
    return _DEFAULT_DIRECTORY if _DEFAULT_DIRECTORY.is_dir() else service_file.parent


def pool_files(directory: Path, cluster: str) -> list[Path]:
    return sorted(path for scheduler in SCHEDULERS for path in (directory / cluster).glob(f"*.{scheduler}"))


def find_pool_file(directory: Path, cluster: str, pool: str, scheduler: str | None) -> Path:
    if scheduler not in (None, *SCHEDULERS):
        raise ConfigError(f"there is no scheduler {scheduler}; {choices(scheduler or '', SCHEDULERS, 'schedulers')}")
    files = pool_files(directory, cluster)
    found = [path for path in files if path.stem == pool and scheduler in (None, path.suffix[1:])]
    if len(found) > 1:
        raise ConfigError(f"pool {pool} has a file for each scheduler in {found[0].parent}; pass --scheduler")
    if found:
        return found[0]
    expected = directory / cluster / f"{pool}.{scheduler or 'kubernetes'}"
    if not files:
        raise ConfigError(f"there is no pool file {expected}; create it, or pass --cluster-config-directory")
    names = [path.name if scheduler else path.stem for path in files]
    raise ConfigError(f"there is no pool file {expected}; {choices(pool, names, 'pools')}")


def choices(wrong: str, valid: Iterable[str], plural: str) -> str:
    names = sorted(set(valid))
    suggestion = did_you_mean(wrong, names)
    listed = f"the {plural} are {some(names, _MAX_CHOICES)}" if names else f"no {plural} are listed"
    return f"did you mean {suggestion}? ({listed})" if suggestion else listed
