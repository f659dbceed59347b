"""Signals that query an external system. No error quotes a URL or a command's arguments, which may hold secrets."""

import json
import math
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from clusterman import http_client
from clusterman.bounded import Bounded
from clusterman.core.resources import Request, Resources
from clusterman.errors import SignalError
from clusterman.signals.base import Signal, SignalContext
from clusterman.signals.child import DEFAULT_MAX_MEMORY_MB, Child, ChildSignal
from clusterman.signals.external import request_from
from clusterman.signals.recorded import checked_request

_LONGEST_REPLY: Final = 1 << 20


class OutsideSignal(Signal):
    """Asks on a thread, because a socket's timeout does not limit a reply that arrives slowly."""

    asks_outside = True

    def __init__(self, ask: Callable[[SignalContext], Request], timeout_seconds: float) -> None:
        self._ask, self._within_deadline = ask, Bounded(timeout_seconds)

    def evaluate(self, context: SignalContext) -> Request:
        try:
            return self._within_deadline(lambda: self._ask(context))
        except TimeoutError:
            seconds = self._within_deadline.seconds
            raise SignalError(f"no answer within {seconds:g} s; fix it or raise timeout_seconds") from None


def http_signal(url: str, headers: Mapping[str, str], timeout: float) -> Signal:
    def ask(context: SignalContext) -> Request:
        status, body = _get(url, {}, headers, timeout)
        if status != 200:
            raise SignalError(f"the URL answered {status}")
        return _request_in(body)

    return OutsideSignal(ask, timeout)


def prometheus_signal(
    url: str, queries: Mapping[str, str], headers: Mapping[str, str], max_age: float, timeout: float
) -> Signal:
    def ask(resource: str, query: str, now: float) -> tuple[list[float], bool]:
        """Returns the values, and whether the result is a scalar."""
        # A server that knows this parameter hides older samples even inside a sum().
        fields = {"query": query, "time": f"{now:.3f}", "lookback_delta": f"{max_age:g}"}
        status, body = _get(url.rstrip("/") + "/api/v1/query", fields, headers, timeout)
        try:
            reply = json.loads(body)
            if reply["status"] != "success":
                raise SignalError(f"Prometheus refused the query for {resource}: {reply['error']:.200}")
            if reply.get("warnings"):
                raise SignalError(f"the result for {resource} may be partial: {reply['warnings'][0]:.200}")
            result = reply["data"]["result"]
            scalar = reply["data"]["resultType"] == "scalar"
            return [float(text) for _, text in ([result] if scalar else [series["value"] for series in result])], scalar
        except (ValueError, KeyError, TypeError, RecursionError):
            raise SignalError(
                f"the answer ({status}) for {resource} is not a Prometheus instant query result"
            ) from None

    def value_of(resource: str, now: float) -> float:
        values, scalar = ask(resource, queries[resource], now)
        if len(values) == 1 and not scalar:
            sampled, _ = ask(resource, f"timestamp({queries[resource]}\n)", now)
            values = values if sampled and now - sampled[0] <= max_age else []
        if len(values) > 1:
            raise SignalError(f"the query for {resource} returns {len(values)} series; wrap it in sum()")
        if not values or not math.isfinite(values[0]):
            raise SignalError(f"the query for {resource} has no finite value from the last {max_age:g} s")
        return values[0]

    return OutsideSignal(
        lambda context: checked_request({name: value_of(name, context.now) for name in queries}), timeout
    )


def queue_signal(depth: Callable[[], int], per_message: Resources, timeout: float) -> Signal:
    return OutsideSignal(lambda context: Request.of(per_message * depth()), timeout)


class CommandSignal(ChildSignal):
    asks_outside = True

    def __init__(
        self,
        command: Sequence[str],
        directory: str,
        timeout_seconds: float,
        max_memory_mb: float = DEFAULT_MAX_MEMORY_MB,
    ) -> None:
        self._command, self._directory = command, directory
        self._timeout, self._max_memory_mb = timeout_seconds, max_memory_mb
        self._program = command[0].strip().partition(" ")[0]

    def evaluate(self, context: SignalContext) -> Request:
        env = {**os.environ, "CMAN_CLUSTER": context.pool.cluster, "CMAN_POOL": context.pool.name}
        with tempfile.TemporaryFile() as output:
            options = {"cwd": self._directory, "env": env, "stdin": subprocess.DEVNULL, "stdout": output}
            try:
                child = self._child = Child(self._command, self._max_memory_mb, **options)
            except OSError as error:
                raise SignalError(f"{self._program} cannot be run: {error.strerror}") from error
            try:
                status = child.process.wait(self._timeout)
            except subprocess.TimeoutExpired:
                raise SignalError(f"{self._program} did not finish within {self._timeout:g} s") from None
            finally:
                self._child = None
                over_limit = child.close()
            if status:
                raise SignalError(f"{self._program} {over_limit or f'exited with status {status}'}")
            output.seek(0)
            return _request_in(output.read(_LONGEST_REPLY + 1))


def _get(url: str, fields: dict[str, str], headers: Mapping[str, str], timeout: float) -> tuple[int, bytes]:
    try:
        return http_client.get(url, query=fields, headers=headers, timeout=timeout, max_bytes=_LONGEST_REPLY + 1)
    except http_client.RequestFailed as error:
        raise SignalError(f"the URL cannot be reached ({error})") from None


def _request_in(body: bytes) -> Request:
    if len(body) > _LONGEST_REPLY:
        raise SignalError(f"its reply is longer than {_LONGEST_REPLY:,} bytes")
    try:
        reply: Any = json.loads(body)
    except (ValueError, RecursionError):
        raise SignalError('its reply is not JSON; it should look like {"cpus": 10}') from None
    request = request_from(reply if isinstance(reply, dict) and "Resources" in reply else {"Resources": reply})
    if not request.stated():
        raise SignalError("its reply has no amount of any resource")
    return request
