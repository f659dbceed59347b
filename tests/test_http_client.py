import traceback

import pytest

from clusterman import http_client
from tests.support.api_server import StandIn
from tests.support.lab.processes import free_port


def test_the_body_is_cut_at_the_limit(tmp_path):
    with StandIn(tmp_path) as server:
        server.routes["long"] = lambda request: (200, "x" * 1000)
        _, body = http_client.get(f"http://127.0.0.1:{server.server_port}/long", timeout=5, max_bytes=10)
    assert len(body) == 10


@pytest.mark.parametrize("url", ["http://me:hunter2@127.0.0.1:{}/hunter2", "http://127.0.0.1:hunter2/"])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_failure_never_shows_the_url(url, method):
    url = url.format(free_port())
    with pytest.raises(http_client.RequestFailed) as raised:
        http_client.get(url, timeout=5) if method == "GET" else http_client.post_json(url, {}, timeout=5)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
