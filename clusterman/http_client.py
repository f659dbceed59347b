"""Single HTTP requests to a URL that the user supplies. They are not retried, and redirects are not followed."""

import contextlib
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

import urllib3


class RequestFailed(Exception):
    """Its text is only the type of the error. urllib3's own messages quote the URL, which may contain a secret."""


def get(
    url: str,
    *,
    timeout: float,
    query: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    max_bytes: int | None = None,
) -> tuple[int, bytes]:
    """Returns the status and up to `max_bytes` of the body. A login in the URL is sent as basic authentication."""
    with _url_hidden():
        login = urllib3.util.parse_url(url).auth
        sent = {**(urllib3.make_headers(basic_auth=unquote(login)) if login else {}), **(headers or {})}
        response = urllib3.request(
            "GET", url, fields=query, headers=sent, timeout=timeout, retries=False, preload_content=False
        )
        with contextlib.closing(response):
            return response.status, response.read(max_bytes)


def post_json(url: str, body: object, *, timeout: float) -> int:
    """Returns the status."""
    with _url_hidden():
        return urllib3.request("POST", url, json=body, timeout=timeout, retries=False).status


@contextlib.contextmanager
def _url_hidden() -> Iterator[None]:
    try:
        yield
    except (urllib3.exceptions.HTTPError, ValueError) as error:
        raise RequestFailed(type(error).__name__) from None
