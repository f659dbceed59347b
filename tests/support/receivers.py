"""A webhook and a Sensu client socket, on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import StreamRequestHandler, TCPServer


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.received.append(body)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class _Check(StreamRequestHandler):
    def handle(self):
        self.server.received.append(json.loads(self.rfile.readline()))


@contextlib.contextmanager
def _serving(server):
    server.received, server.status, server.port = [], 200, server.server_address[1]
    server.url = f"http://127.0.0.1:{server.port}/secret-path"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


def webhook():
    return _serving(HTTPServer(("127.0.0.1", 0), _Hook))


def sensu():
    return _serving(TCPServer(("127.0.0.1", 0), _Check))
