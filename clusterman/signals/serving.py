"""Clusterman's socket protocol, from the signal's side."""

import inspect
import json
import logging
import socketserver
import struct
import threading
from typing import Any, Final, cast

from clusterman.errors import SignalError
from clusterman.signals.base import PoolView, Signal, SignalContext
from clusterman.signals.external import socket_address
from clusterman.signals.plugins import evaluate_safely

logger = logging.getLogger(__name__)

_LONGEST_GREETING: Final = 1 << 16
_LONGEST_PAYLOAD: Final = 64 << 20
_NOT_IN_THE_PROTOCOL: Final = ("limits", "outlook", "own_metrics", "spare_pods", "follows_pending_pods", "asks_outside")
_ACK, _ERROR = b"\x01", b"\x02"


class _NamesOnly:
    """The protocol carries nothing else about the pool, and zeros would look like an empty pool."""

    def __init__(self, cluster: str, name: str) -> None:
        self.cluster, self.name = cluster, name

    def __getattr__(self, field: str) -> Any:
        raise SignalError(
            f"context.pool.{field} is not known over a socket; use a required metric such as cpus_allocated"
        )


class SignalServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, address: str, signal: Signal) -> None:
        self.signal, self.one_at_a_time = signal, threading.Lock()
        if ignored := [name for name in _NOT_IN_THE_PROTOCOL if _overrides(signal, name)]:
            logger.warning("the socket protocol cannot carry the signal's %s", " or ".join(ignored))
        super().__init__(socket_address(address), _Connection)


def _overrides(signal: Signal, name: str) -> bool:
    default = getattr(Signal, name)
    return bool(inspect.getattr_static(signal, name, default) != default)


class _Connection(socketserver.StreamRequestHandler):
    server: SignalServer

    def handle(self) -> None:
        try:
            parameters = self._greeting()["parameters"]
            while len(header := self.rfile.read(4)) == 4:
                (length,) = struct.unpack(">I", header)
                if length > _LONGEST_PAYLOAD:
                    raise ValueError(f"a payload of {length:,} bytes is over the limit")
                self.wfile.write(_ACK)
                self._answer(parameters, json.loads(self.rfile.read(length)))
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            logger.warning("closing a connection: %s: %s", type(error).__name__, error)

    def _greeting(self) -> Any:
        """Reads only up to the last brace: the greeting has no framing, and the first length may follow at once."""
        text = b""
        while len(text) < _LONGEST_GREETING and (byte := self.rfile.read(1)):
            text += byte
            if byte == b"}":
                try:
                    return json.loads(text)
                except ValueError:
                    continue
        raise ValueError("no greeting was received")

    def _answer(self, parameters: dict[str, Any], payload: Any) -> None:
        pool = cast("PoolView", _NamesOnly(parameters.get("cluster", ""), parameters.get("pool", "")))
        metrics = {name: [(time, value) for time, value in points] for name, points in payload["metrics"].items()}
        context = SignalContext(now=payload["timestamp"], parameters=parameters, metrics=metrics, pool=pool)
        try:
            with self.server.one_at_a_time:
                request = evaluate_safely(self.server.signal, context)
        except SignalError as error:
            logger.error("the signal failed: %s", error)
            self.wfile.write(_ERROR)
        else:
            self.wfile.write(_ACK + json.dumps({"Resources": request.stated()}).encode())
