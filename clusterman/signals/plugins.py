"""Runs a user's signal class in a child process. If it hangs or crashes, the default signal is used."""

import importlib
import importlib.metadata
import os
import select
import subprocess
import sys
import time
import traceback
from typing import Final

import msgspec

from clusterman.core.resources import Request
from clusterman.errors import SignalError
from clusterman.signals.base import Signal, SignalContext
from clusterman.signals.outside import kill_session

ENTRY_POINTS: Final = "clusterman.signals"
_HOST: Final = "import sys; from clusterman.signals.plugins import host; host(*sys.argv[1:])"


class _Reply(msgspec.Struct):
    request: Request | None = None
    error: str = ""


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
    try:
        request = signal.evaluate(context)
    except SignalError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise SignalError(
            f"{type(error).__name__}: {error} ({os.path.basename(frame.filename)}, line {frame.lineno})"
        ) from error
    if not isinstance(request, Request):
        raise SignalError(f"it returned {type(request).__name__}, not a Request")
    return request


def host(target: str, directory: str) -> None:
    """Runs in the child. Reads one context per line and writes one reply per line, until the parent exits."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the signal may print
    signal = None
    for line in sys.stdin.buffer:
        try:
            signal = signal or load_class(target, directory)
            reply = _Reply(evaluate_safely(signal, msgspec.json.decode(line, type=SignalContext)))
        except SignalError as error:
            reply = _Reply(error=f"{error!s:.500}")
        # msgspec does not encode numpy's floats by itself.
        replies.write(msgspec.json.encode(reply, enc_hook=float) + b"\n")
        replies.flush()


class IsolatedSignal(Signal):
    def __init__(self, target: str, directory: str, timeout_seconds: float) -> None:
        self._target, self._directory, self._timeout = target, directory, timeout_seconds
        self._child: subprocess.Popen[bytes] | None = None

    def evaluate(self, context: SignalContext) -> Request:
        try:
            reply = msgspec.json.decode(self._exchange(msgspec.json.encode(context) + b"\n"), type=_Reply)
        except TimeoutError:
            self.close()
            raise SignalError(f"no answer within {self._timeout:g} s, so its process was killed") from None
        except (OSError, msgspec.DecodeError):
            self.close()
            raise SignalError("its process died; see the log") from None
        if reply.request is None:
            raise SignalError(reply.error)
        return reply.request

    def close(self) -> None:
        if (child := self._child) is not None:
            self._child = None
            with child:
                kill_session(child)

    def _exchange(self, question: bytes) -> bytes:
        deadline = time.monotonic() + self._timeout
        if self._child is not None and self._child.poll() is not None:
            self.close()
        if self._child is None:
            command = [sys.executable, "-P", "-c", _HOST, self._target, self._directory]
            self._child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True
            )
        assert self._child.stdin and self._child.stdout  # noqa: PT018 - both are pipes
        to_child, from_child = self._child.stdin.fileno(), self._child.stdout.fileno()
        os.set_blocking(to_child, False)
        unsent, answer = memoryview(question), b""
        while not answer.endswith(b"\n"):
            left = max(deadline - time.monotonic(), 0)
            readable, writable, _ = select.select([from_child], [to_child] if unsent else [], [], left)
            if writable:
                unsent = unsent[os.write(to_child, unsent) :]
            elif not readable:
                raise TimeoutError
            elif chunk := os.read(from_child, 1 << 16):
                answer += chunk
            else:
                raise BrokenPipeError
        return answer
