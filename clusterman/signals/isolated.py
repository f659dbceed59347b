"""Runs a user's signal class in a child process. If it hangs or crashes, the default signal is used."""

import contextlib
import os
import select
import subprocess
import sys
import time
from typing import Final

import msgspec

from clusterman.core.resources import Request, Resources
from clusterman.errors import SignalError
from clusterman.signals.base import Limits, Outlook, RequiredMetric, Signal, SignalContext
from clusterman.signals.child import DEFAULT_MAX_MEMORY_MB, Child, ChildSignal
from clusterman.signals.plugins import evaluate_safely, limits_safely, load_class, outlook_safely, user_errors

_HOST: Final = "import sys; from clusterman.signals.isolated import host; host(*sys.argv[1:])"
_CLOSE_SECONDS: Final = 0.5


class _Description(msgspec.Struct):
    """The parts of the Signal interface that take no argument."""

    follows_pending_pods: bool = False
    asks_outside: bool = False
    spare_pods: tuple[tuple[int, Resources], ...] = ()
    own_metrics: tuple[RequiredMetric, ...] = ()


class _Reply(msgspec.Struct):
    description: _Description | None = None
    request: Request | None = None
    error: str = ""
    limits: Limits | None = None
    limits_error: str = ""
    outlook: Outlook | None = None
    outlook_error: str = ""


def host(target: str, directory: str) -> None:
    """Runs in the child. For each line, a context or null, it writes one reply."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the signal may print
    signal = None
    for line in sys.stdin.buffer:
        reply = _Reply()
        try:
            signal = signal or load_class(target, directory)
            if context := msgspec.json.decode(line, type=SignalContext | None):
                _evaluate(signal, context, reply)
            reply.description = _describe(signal)
        except SignalError as error:
            reply.request, reply.error = None, f"{error!s:.500}"
        replies.write(_encode(reply) + b"\n")
        replies.flush()
    if close := getattr(signal, "close", None):
        close()


def _evaluate(signal: Signal, context: SignalContext, reply: _Reply) -> None:
    """As in the library, the limits apply even if the evaluation fails."""
    try:
        reply.request = evaluate_safely(signal, context)
    except SignalError as error:
        reply.error = f"{error!s:.500}"
    try:
        reply.limits = limits_safely(signal, context.now)
    except SignalError as error:
        reply.limits_error = f"{error!s:.500}"
    try:
        reply.outlook = None if reply.error else outlook_safely(signal, context)
    except SignalError as error:
        reply.outlook_error = f"{error!s:.500}"


def _describe(signal: Signal) -> _Description:
    """The class need not inherit from Signal, so each part is optional."""
    with user_errors():
        description = _Description(
            bool(getattr(signal, "follows_pending_pods", False)),
            bool(getattr(signal, "asks_outside", False)),
            tuple(getattr(signal, "spare_pods", ())),
            tuple(getattr(signal, "own_metrics", tuple)()),
        )
        return msgspec.json.decode(_encode(description), type=_Description, strict=False)


def _encode(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=float)  # msgspec does not encode numpy's numbers by itself


class IsolatedSignal(ChildSignal):
    """Its attributes, limits and outlook are those of the child's latest reply, so reading them never waits."""

    def __init__(
        self, target: str, directory: str, timeout_seconds: float, max_memory_mb: float = DEFAULT_MAX_MEMORY_MB
    ) -> None:
        self._command = [sys.executable, "-P", "-c", _HOST, target, directory]
        self._timeout, self._max_memory_mb = timeout_seconds, max_memory_mb
        self._description: _Description | None = None  # from the running child
        self._limits: Limits | None = None
        self._outlook: Outlook | None = None
        self._limits_error = self._outlook_error = ""

    def own_metrics(self) -> tuple[RequiredMetric, ...]:
        if self._child and self._child.process.poll() is not None:
            self._discard_child()
        error = "" if self._description else self._ask(None).error
        if self._description is None:
            raise SignalError(error)
        return self._description.own_metrics

    def evaluate(self, context: SignalContext) -> Request:
        reply = self._ask(context)
        self._limits, self._limits_error = reply.limits, reply.limits_error
        self._outlook, self._outlook_error = reply.outlook, reply.outlook_error
        if reply.request is None:
            raise SignalError(reply.error)
        return reply.request

    def limits(self, now: float) -> Limits | None:
        if self._limits_error:
            raise SignalError(self._limits_error)
        return self._limits

    def outlook(self, context: SignalContext) -> Outlook | None:
        if self._outlook_error:
            raise SignalError(self._outlook_error)
        return self._outlook

    def close(self) -> None:
        if self._child and self._child.process.stdin:
            self._child.process.stdin.close()  # the child then calls the class's close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.process.wait(_CLOSE_SECONDS)
        self._discard_child()

    def _ask(self, context: SignalContext | None) -> _Reply:
        try:
            reply = msgspec.json.decode(self._exchange(msgspec.json.encode(context) + b"\n"), type=_Reply)
        except TimeoutError:
            self._discard_child()
            raise SignalError(f"no answer within {self._timeout:g} s, so its process was killed") from None
        except (OSError, msgspec.DecodeError):
            raise SignalError(f"its process {self._discard_child() or 'died; see the log'}") from None
        self._description = reply.description
        if description := reply.description:
            self.follows_pending_pods = description.follows_pending_pods  # type: ignore[misc]
            self.asks_outside = description.asks_outside  # type: ignore[misc]
            self.spare_pods = description.spare_pods
        return reply

    def _discard_child(self) -> str | None:
        child, self._child, self._description = self._child, None, None
        if self._limits:  # a ban on removals stays until the next answer, but a dead signal must not block growth
            self._limits = msgspec.structs.replace(self._limits, max_capacity=None)
        return child.close() if child else None

    def _exchange(self, question: bytes) -> bytes:
        deadline = time.monotonic() + self._timeout
        if self._child is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            self._child = Child(self._command, self._max_memory_mb, **pipes)
        process = self._child.process
        assert process.stdin and process.stdout  # noqa: PT018 - both are pipes
        to_child, from_child = process.stdin.fileno(), process.stdout.fileno()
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
