"""Clusterman's socket protocol, from the autoscaler's side. docs/signals.md lists the bytes."""

import json
import socket
import struct
import time
from typing import Final

from clusterman.core.resources import RESOURCES, Request
from clusterman.errors import SignalError
from clusterman.signals.base import Signal, SignalContext

DEFAULT_TIMEOUT_SECONDS: Final = 20
_ACK: Final = b"\x01"
_CHUNK: Final = 4096
_LONGEST_REPLY: Final = 1 << 20
# The greeting has no framing: without a gap, a server would read it and the first length as one message.
_GREETING_GAP_SECONDS: Final = 0.25


class ExternalSignal(Signal):
    """A signal in another process. `address` is a socket's path, or `@` and an abstract socket's name."""

    def __init__(self, address: str, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        self._address = address
        self._timeout = timeout_seconds
        self._socket: socket.socket | None = None
        self._deadline = 0.0

    @staticmethod
    def address_of(namespace: str, name: str, app: str) -> str:
        return f"@{namespace}-{name}-{app}-socket"

    def evaluate(self, context: SignalContext) -> Request:
        self._deadline = time.monotonic() + self._timeout
        try:
            try:
                return self._exchange(context)
            except (ConnectionError, FileNotFoundError):
                # The signal may have restarted since the last cycle, or be starting now.
                self.close()
                time.sleep(min(_GREETING_GAP_SECONDS, self._timeout / 4))
                return self._exchange(context)
        except (OSError, SignalError) as error:
            # A late reply would be mistaken for the next cycle's answer.
            self.close()
            raise SignalError(self._describe(error)) from error

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _describe(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"no answer on {self._address} within {self._timeout:g} s; fix the signal or raise timeout_seconds"
        if isinstance(error, ConnectionRefusedError | FileNotFoundError):
            return f"nothing listens on {self._address}; start the signal's process"
        return str(error) if isinstance(error, SignalError) else f"the connection to {self._address} failed: {error}"

    def _exchange(self, context: SignalContext) -> Request:
        if self._socket is None:
            self._greet(context)
        payload = json.dumps({"metrics": context.metrics, "timestamp": int(context.now)}).encode()
        self._connection().sendall(struct.pack(">I", len(payload)))
        self._expect_ack("the length of the metrics")
        for start in range(0, len(payload), _CHUNK):
            self._connection().sendall(payload[start : start + _CHUNK])
        self._expect_ack("the metrics")
        return request_from(self._read_reply())

    def _greet(self, context: SignalContext) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._connection().connect(socket_address(self._address))
        parameters = {"cluster": context.pool.cluster, "pool": context.pool.name, **context.parameters}
        self._connection().sendall(json.dumps({"parameters": parameters}, default=str).encode())
        time.sleep(min(_GREETING_GAP_SECONDS, self._timeout / 4))

    def _connection(self) -> socket.socket:
        """Returns the socket, set to time out at the evaluation's deadline."""
        left = self._deadline - time.monotonic()
        if left <= 0 or self._socket is None:
            raise TimeoutError
        self._socket.settimeout(left)
        return self._socket

    def _receive(self, most: int) -> bytes:
        data = self._connection().recv(most)
        if not data:
            raise ConnectionResetError("the signal closed it")
        return data

    def _expect_ack(self, what: str) -> None:
        if (byte := self._receive(1)) != _ACK:
            raise SignalError(f"it answered {what} with byte {byte.hex()}, not 01; see the signal's log")

    def _read_reply(self) -> object:
        reply = b""
        while len(reply) <= _LONGEST_REPLY:
            reply += self._receive(1 << 16)
            text = reply.strip()
            if text and not text.startswith(b"{"):
                raise SignalError(f"its reply is not a JSON object: it begins {text[:20]!r}")
            if text.endswith(b"}"):
                try:
                    return json.loads(text)
                except (ValueError, RecursionError) as error:
                    if text.count(b"{") == text.count(b"}") and "Unterminated string" not in str(error):
                        raise SignalError(f"its reply is not valid JSON: {error}") from error
        raise SignalError(f"its reply is longer than {_LONGEST_REPLY:,} bytes")


def socket_address(address: str) -> str:
    return "\0" + address[1:] if address.startswith("@") else address


def request_from(reply: object) -> Request:
    resources = reply.get("Resources") if isinstance(reply, dict) else None
    if not isinstance(resources, dict):
        raise SignalError('its reply has no "Resources" object; it should look like {"Resources": {"cpus": 10}}')
    if unknown := sorted(resources.keys() - set(RESOURCES)):
        raise SignalError(f"its reply names {unknown[0]!r:.40}; the resources are {', '.join(RESOURCES)}")
    try:
        return Request(**resources)
    except ValueError as error:
        raise SignalError(f"in its reply, {error}") from error
