import contextlib
import resource
import socket
import threading
import time

import pytest
from prometheus_client import CollectorRegistry

from clusterman import http_client
from clusterman.daemon import server
from tests.support.lab.processes import wait_for


@contextlib.contextmanager
def listening(host="127.0.0.1", page=str):
    with contextlib.closing(server.Server((host, 0), {"/healthz": lambda: None}, CollectorRegistry(), page)) as running:
        yield running.server_address[1]


def status(port, path="/healthz", host="127.0.0.1"):
    return http_client.get(f"http://{host}:{port}{path}", timeout=5)[0]


def client(port, request, stack):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 5))
    connection.sendall(request)
    return connection


def test_a_probe_is_answered_among_a_thousand_slow_clients():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    threads = threading.active_count()
    with listening() as port, contextlib.ExitStack() as stack:
        for _ in range(1000):
            client(port, b"GET / HTTP/1.1\r\nX: ", stack)
        assert status(port) == 200
        wait_for(lambda: threading.active_count() <= threads + server.MAX_CONNECTIONS + 1, "few threads", 5)


def test_a_client_that_keeps_sending_is_disconnected_at_the_deadline(monkeypatch):
    def trickle(connection):
        for _ in range(500):
            connection.sendall(b"x")
            time.sleep(0.01)

    monkeypatch.setattr(server, "CONNECTION_SECONDS", 0.1)
    with listening() as port, contextlib.ExitStack() as stack, pytest.raises(ConnectionError):
        trickle(client(port, b"GET /", stack))


def test_a_request_over_the_size_limit_is_not_answered():
    with listening() as port, pytest.raises(http_client.RequestFailed):
        http_client.get(f"http://127.0.0.1:{port}/healthz", headers=dict.fromkeys("abc", "x" * 30_000), timeout=5)


def test_a_blocked_page_holds_few_threads_and_no_probe():
    unblocked, rendering = threading.Event(), []

    def page():
        rendering.append(1)
        unblocked.wait(30)
        return ""

    with listening(page=page) as port, contextlib.ExitStack() as stack:
        stack.callback(unblocked.set)
        for _ in range(8):
            client(port, b"GET / HTTP/1.1\r\n\r\n", stack)
        wait_for(lambda: len(rendering) == 8, "eight renders")
        assert status(port, "/") == 503
        assert status(port, "/metrics") == 200
        assert status(port) == 200


def has_ipv6_loopback():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


@pytest.mark.skipif(not has_ipv6_loopback(), reason="this host has no IPv6")
@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_no_host_means_both_families(host):
    with listening("") as port:
        assert status(port, host=host) == 200


def test_no_host_works_without_ipv6(monkeypatch):
    class OnlyIPv4(socket.socket):
        def __init__(self, family=socket.AF_INET, *arguments, **keywords):
            if family == socket.AF_INET6:
                raise OSError("Address family not supported by protocol")
            super().__init__(family, *arguments, **keywords)

    monkeypatch.setattr(socket, "socket", OnlyIPv4)
    with listening("") as port:
        assert status(port) == 200
