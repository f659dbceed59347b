"""Stops two processes on one host from scaling the same pool, which would double its removal limits."""

import contextlib
import fcntl
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from clusterman.core.record import PoolId
from clusterman.errors import ClustermanError

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def sole_writer(directory: Path, pool: PoolId, *, elected: bool) -> Iterator[None]:
    """Processes that use leader election share the lock. The kernel releases it even if the process crashes."""
    path = directory / f"{quote(str(pool), safe='')}.lock"
    with contextlib.ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("a+"))
            fcntl.flock(file, (fcntl.LOCK_SH if elected else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            file.truncate(0)
            file.write(str(os.getpid()))
            file.flush()
        except BlockingIOError:
            raise ClustermanError(
                f"process {path.read_text() or '?'} is already scaling {pool} on this host; stop it, or use --dry-run"
            ) from None
        except OSError as error:
            # The SQLite store is in the same directory, and nothing is removed while the store fails.
            logger.warning("could not lock %s: %s", path, error.strerror)
        yield
