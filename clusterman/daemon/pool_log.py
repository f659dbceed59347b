"""Adds the pool's name to log entries, in a process that runs several pools."""

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar

_POOL: ContextVar[str | None] = ContextVar("pool", default=None)


def _add_pool(record: logging.LogRecord) -> bool:
    record.pool = _POOL.get()
    return True


@contextlib.contextmanager
def logging_for(pool: str | None) -> Iterator[None]:
    """Applies to what this thread logs."""
    for handler in logging.getLogger().handlers:
        handler.addFilter(_add_pool)
    token = _POOL.set(pool)
    try:
        yield
    finally:
        _POOL.reset(token)
