"""Loads a user's signal class, and turns its exceptions and wrong results into SignalErrors."""

import contextlib
import importlib
import importlib.metadata
import math
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Final

from clusterman.core.resources import Request
from clusterman.errors import SignalError
from clusterman.signals.base import Limits, Outlook, Signal, SignalContext

ENTRY_POINTS: Final = "clusterman.signals"


def load_class(target: str, directory: str) -> Signal:
    """`target` is `module:Class` or an entry point's name. Modules are also searched for in `directory`."""
    sys.path.append(directory)
    module, colon, name = target.partition(":")
    try:
        if colon:
            kind = getattr(importlib.import_module(module), name)
        else:
            kind = importlib.metadata.entry_points(group=ENTRY_POINTS)[target].load()
        signal: Signal = kind()
    except Exception as error:
        raise SignalError(f"{target} cannot be loaded: {type(error).__name__}: {error}") from error
    if not callable(getattr(signal, "evaluate", None)):
        raise SignalError(f"{target} has no method evaluate(self, context)")
    return signal


def evaluate_safely(signal: Signal, context: SignalContext) -> Request:
    with user_errors():
        request = signal.evaluate(context)
    if not isinstance(request, Request):
        raise SignalError(f"it returned {type(request).__name__}, not a Request")
    return request


def limits_safely(signal: Signal, now: float) -> Limits | None:
    with user_errors():
        limits = signal.limits(now) if hasattr(signal, "limits") else None
    if limits is None:
        return None
    if not isinstance(limits, Limits):
        raise SignalError(f"it returned {type(limits).__name__}, not Limits")
    try:
        least = None if limits.min_capacity is None else int(limits.min_capacity)
        most = None if limits.max_capacity in (None, math.inf) else int(limits.max_capacity or 0)
    except (TypeError, ValueError, OverflowError):
        raise SignalError("min_capacity and max_capacity must be finite numbers or None") from None
    return Limits(
        why=str(limits.why), min_capacity=least, max_capacity=most, forbid_removals=bool(limits.forbid_removals)
    )


def outlook_safely(signal: Signal, context: SignalContext) -> Outlook | None:
    with user_errors():
        outlook = signal.outlook(context) if context.horizon_seconds and hasattr(signal, "outlook") else None
    if outlook is None:
        return None
    if not (isinstance(outlook, Outlook) and isinstance(outlook.request, Request)):
        raise SignalError("it must return None, or an Outlook that holds a Request")
    try:
        return Outlook(outlook.request, int(outlook.min_capacity))
    except (TypeError, ValueError, OverflowError):
        raise SignalError("min_capacity must be a finite number") from None


@contextlib.contextmanager
def user_errors() -> Iterator[None]:
    try:
        yield
    except SignalError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise SignalError(
            f"{type(error).__name__}: {error} ({os.path.basename(frame.filename)}, line {frame.lineno})"
        ) from error
