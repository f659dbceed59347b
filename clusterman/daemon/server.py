"""The read-only HTTP server of `--listen`."""

import contextlib
import io
import socket
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any, Final
from urllib.parse import unquote

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from clusterman.errors import ConfigError

Check = Callable[[], str | None]  # returns the problem, or None
MAX_CONNECTIONS: Final = 128
CONNECTION_SECONDS: Final = 10  # for the whole request and reply
_MAX_RENDERS: Final = 8
_MAX_REQUEST_BYTES: Final = 64 * 1024
_POOLS: Final = "/pools/"
_TEXT: Final = "text/plain; charset=utf-8"


def parse_address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) >= 2**16:
        raise ConfigError(f"--listen: {text!r:.60} is not an address; write one like 127.0.0.1:9090, or :9090 for all")
    return host.strip("[]"), int(port)


class Server(ThreadingHTTPServer):
    """When it is full, it closes the oldest connection. So slow clients cannot lock a probe out."""

    request_queue_size = 1024

    def __init__(
        self,
        address: tuple[str, int],
        checks: Mapping[str, Check],
        registry: CollectorRegistry,
        page: Callable[[], str],
        pool_page: Callable[[str], str | None] = lambda pool: None,
    ) -> None:
        self._dual_stack = address[0] in ("", "::") and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if self._dual_stack or ":" in address[0] else socket.AF_INET
        self.checks, self.registry, self.page, self.pool_page = checks, registry, page, pool_page
        # Closing a connection does not stop a thread that is rendering, so those have their own limit.
        self.renders = {path: threading.BoundedSemaphore(_MAX_RENDERS) for path in ("/", "/metrics")}
        self._deadlines: dict[socket.socket, float] = {}  # oldest first
        self._lock = threading.Lock()
        try:
            super().__init__(address, _Handler)
        except (OSError, ValueError) as error:
            raise ConfigError(f"--listen: cannot listen on {address[0]}:{address[1]}: {error}") from error
        self._thread = threading.Thread(target=self.serve_forever, args=(0.2,), name="clusterman-http", daemon=True)
        self._thread.start()

    def server_bind(self) -> None:
        if self._dual_stack:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        TCPServer.server_bind(self)  # HTTPServer's version looks the host name up in DNS

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            self._deadlines[request] = time.monotonic() + CONNECTION_SECONDS
        super().process_request(request, client_address)

    def service_actions(self) -> None:
        """Runs after each new connection and each poll."""
        with self._lock:
            for connection, deadline in list(self._deadlines.items()):
                if len(self._deadlines) <= MAX_CONNECTIONS and time.monotonic() < deadline:
                    break
                del self._deadlines[connection]
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)  # its thread wakes, and closes it

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._deadlines.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        pass  # it is normal for a probe to disconnect early

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        self._thread.join()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = CONNECTION_SECONDS

    def handle(self) -> None:
        """Reads the request first, because the base class would accept 6 MB of headers from each client."""
        request = bytearray()
        while (line := self.rfile.readline(_MAX_REQUEST_BYTES - len(request))).endswith(b"\n"):
            request += line
            if not line.strip():
                self.rfile.close()
                self.rfile = io.BytesIO(request)
                self.handle_one_request()
                return

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if renders := self.server.renders.get("/" if path.startswith(_POOLS) else path):
            if not renders.acquire(blocking=False):
                self._reply(HTTPStatus.SERVICE_UNAVAILABLE, b"too many requests at once; try again\n")
                return
            try:
                reply = self._render(path)
            finally:
                renders.release()
            self._reply(*reply)
        elif check := self.server.checks.get(path):
            problem = check()
            self._reply(HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK, f"{problem or 'ok'}\n".encode())
        else:
            self._reply(HTTPStatus.NOT_FOUND, b"try /, /healthz, /readyz or /metrics\n")

    do_HEAD = do_GET

    def _render(self, path: str) -> tuple[HTTPStatus, bytes, str]:
        if path == "/metrics":
            encode, kind = choose_encoder(self.headers.get("Accept", ""))
            return HTTPStatus.OK, encode(self.server.registry), kind
        page = self.server.page() if path == "/" else self.server.pool_page(unquote(path.removeprefix(_POOLS)))
        if page is None:
            return HTTPStatus.NOT_FOUND, b"no such pool is running; / lists the pools\n", _TEXT
        return HTTPStatus.OK, page.encode(errors="replace"), "text/html; charset=utf-8"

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
