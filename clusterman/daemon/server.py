"""The read-only HTTP server of `--listen`."""

import socket
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from clusterman.errors import ConfigError

Check = Callable[[], str | None]  # returns the problem, or None
_TEXT = "text/plain; charset=utf-8"


def parse_address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) >= 2**16:
        raise ConfigError(f"--listen: {text!r:.60} is not an address; write one like 127.0.0.1:9090, or :9090 for all")
    return host.strip("[]"), int(port)


class Server(ThreadingHTTPServer):
    def __init__(
        self,
        address: tuple[str, int],
        checks: Mapping[str, Check],
        registry: CollectorRegistry,
        page: Callable[[], str],
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.checks, self.registry, self.page = checks, registry, page
        try:
            super().__init__(address, _Handler)
        except (OSError, ValueError) as error:
            raise ConfigError(f"--listen: cannot listen on {address[0]}:{address[1]}: {error}") from error
        self._thread = threading.Thread(target=self.serve_forever, args=(0.5,), name="clusterman-http", daemon=True)
        self._thread.start()

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's version looks the host name up in DNS

    def handle_error(self, request: Any, client_address: Any) -> None:
        pass  # it is normal for a probe to disconnect early

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        self._thread.join()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            encode, kind = choose_encoder(self.headers.get("Accept", ""))
            self._reply(HTTPStatus.OK, encode(self.server.registry), kind)
        elif path == "/":
            self._reply(HTTPStatus.OK, self.server.page().encode(errors="replace"), "text/html; charset=utf-8")
        elif check := self.server.checks.get(path):
            problem = check()
            self._reply(HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK, f"{problem or 'ok'}\n".encode())
        else:
            self._reply(HTTPStatus.NOT_FOUND, b"try /, /healthz, /readyz or /metrics\n")

    do_HEAD = do_GET

    def _reply(self, status: HTTPStatus, body: bytes, kind: str = _TEXT) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass
