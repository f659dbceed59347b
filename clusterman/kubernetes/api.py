"""Raw requests to the API server, each with a timeout."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from typing import Any, Final, Generic, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3

from clusterman.errors import ClustermanError, ObservationError
from clusterman.kubernetes.credentials import Credentials

_T = TypeVar("_T")
PAGE_SIZE: Final = 500
_TIMEOUT_SECONDS: Final = 20.0
_RETRY_DELAYS_SECONDS: Final = (0.1, 0.3)
_HINTS: Final = {
    HTTPStatus.UNAUTHORIZED: "; renew the credentials",
    HTTPStatus.FORBIDDEN: "; grant it in RBAC",
}


class ApiError(ClustermanError):
    """`status` is 0 when there was no response."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _ListMeta(msgspec.Struct, rename={"version": "resourceVersion", "token": "continue"}):
    version: str = ""
    token: str = ""


class Page(msgspec.Struct, Generic[_T]):
    # Both are required, so that some other service's `{}` is not mistaken for an empty cluster.
    metadata: _ListMeta
    items: list[_T] | None


class Status(msgspec.Struct):
    message: str = ""
    code: int = 0


class Api:
    def __init__(self, credentials: Credentials, timeout: float = _TIMEOUT_SECONDS) -> None:
        self._credentials, self._timeout = credentials, timeout

    def get(
        self,
        path: str,
        kind: type[_T],
        query: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        *,
        retry: bool = True,
    ) -> _T:
        return self._read(path, lambda data: msgspec.json.decode(data, type=kind), query, timeout, retry=retry)

    def send(self, method: str, path: str, body: object, timeout: float | None = None) -> bytes:
        with self.open(method, path, body=body, timeout=timeout) as response:
            return response.read()

    def pages(
        self, path: str, decode: Callable[[bytes], Page[_T]], query: Mapping[str, Any] | None = None
    ) -> Iterator[Page[_T]]:
        """Raises ApiError 410 if the listing takes so long that it must be restarted."""
        parameters = {**(query or {}), "limit": PAGE_SIZE}
        while True:
            page = self._read(path, decode, parameters, None, retry=True)
            yield page
            if not page.metadata.token:
                return
            parameters["continue"] = page.metadata.token

    def _read(
        self,
        path: str,
        decode: Callable[[bytes], _T],
        query: Mapping[str, Any] | None,
        timeout: float | None,
        *,
        retry: bool,
    ) -> _T:
        delays = list(_RETRY_DELAYS_SECONDS if retry else ())
        while True:
            try:
                with self.open("GET", path, query, timeout=timeout) as response:
                    data = response.read()
                break
            except ApiError as error:
                if not (delays and _is_transient(error)):
                    raise
            time.sleep(delays.pop(0))
        try:
            return decode(data)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise ApiError(0, f"the API server's response to GET {path} cannot be read: {error}") from error

    @contextlib.contextmanager
    def open(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: object = None,
        timeout: float | None = None,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        timeout = timeout or self._timeout
        url = f"{path}?{urlencode(query)}" if query else path
        data = None if body is None else msgspec.json.encode(body)
        headers = {"Accept": "application/json", "User-Agent": "clusterman"}
        if data is not None:
            headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
        host = "the API server"
        try:
            for last_try in (False, True):
                pool, host, authorization = self._credentials.current()
                try:
                    response = pool.request(
                        method,
                        host + url,
                        body=data,
                        headers=headers | authorization,
                        timeout=urllib3.Timeout(connect=min(timeout, 5), read=timeout),
                        retries=False,
                        preload_content=False,
                    )
                except urllib3.exceptions.ProtocolError:
                    # A kept-alive connection may turn out to be closed.
                    if last_try or method != "GET":
                        raise
                    continue
                if response.status != HTTPStatus.UNAUTHORIZED or last_try:
                    break
                response.drain_conn()
                self._credentials.forget()
            with contextlib.closing(response):
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise _error_of(method, path, response)
                yield response
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise ApiError(0, _unreachable(host, method, path, error, timeout)) from error
        except ObservationError as error:
            raise ApiError(0, str(error)) from error


def _is_transient(error: ApiError) -> bool:
    """A timeout is not retried, because growth would wait for it again."""
    dropped = isinstance(error.__cause__, urllib3.exceptions.ProtocolError | urllib3.exceptions.NewConnectionError)
    return dropped or error.status == HTTPStatus.TOO_MANY_REQUESTS or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR


def _error_of(method: str, path: str, response: urllib3.BaseHTTPResponse) -> ApiError:
    try:
        detail = msgspec.json.decode(response.read(), type=Status).message
    except msgspec.DecodeError:
        detail = response.reason or ""
    hint = next((hint for status, hint in _HINTS.items() if status == response.status), "")
    return ApiError(
        response.status, f"the API server answered {method} {path} with {response.status}: {detail:.400}{hint}"
    )


def _unreachable(host: str, method: str, path: str, error: Exception, timeout: float) -> str:
    if isinstance(error, urllib3.exceptions.ReadTimeoutError):
        return f"the API server at {host} did not answer {method} {path} within {timeout:g} s"
    cause = error.__cause__ or error
    return f"the API server at {host} cannot be reached ({cause}); check that it is running, and check the kubeconfig"
