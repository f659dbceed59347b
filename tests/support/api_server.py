"""An API server with scripted responses, for faults that a real one will not produce on request."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import yaml

DROP = object()  # among a watch's events, it breaks the connection


def listing(*items, token="", version="1"):
    return 200, {"metadata": {"resourceVersion": version, "continue": token}, "items": list(items)}


class StandIn(ThreadingHTTPServer):
    """`routes[last path segment]` receives the request. It returns a status, and an object or an event iterator."""

    daemon_threads = True

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.routes, self.requests, self.closing = {}, [], threading.Event()
        self.kubeconfig = directory / "kubeconfig"
        self.write_kubeconfig({"token": "first"})
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def write_kubeconfig(self, user):
        config = {
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        self.kubeconfig.write_text(yaml.safe_dump(config))

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.query, self.resource = dict(parse_qsl(url.query)), url.path.rpartition("/")[2]
        self.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        self.server.requests.append(self)
        status, answer = self.server.routes.get(self.resource, self._nothing)(self)
        self.send_response(status)
        if isinstance(answer, dict):
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())
            return
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in answer:
            if event is DROP:
                return
            line = json.dumps(event).encode() + b"\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.wfile.write(b"0\r\n\r\n")

    do_POST = do_PATCH = do_PUT = do_GET

    def _nothing(self, request):
        if "watch" not in request.query:
            return listing()
        self.server.closing.wait(0.2)
        return 200, iter(())

    def log_message(self, *arguments):
        pass
