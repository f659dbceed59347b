"""Finds the leading master and sends requests to it, each with a limit on time and size."""

import contextlib
import time
from http import HTTPStatus
from pathlib import Path
from typing import Final, NamedTuple, TypeVar
from urllib.parse import urljoin, urlsplit

import msgspec
import urllib3

from clusterman.errors import ClustermanError
from clusterman.mesos.credentials import SECRET_VARIABLE, authorization

_T = TypeVar("_T")
MOST_BYTES: Final = 256_000_000
_TIMEOUT_SECONDS: Final = 20.0
_MAX_REDIRECTS: Final = 4
_RETRY_DELAYS_SECONDS: Final = (0.1, 0.3)
_HINTS: Final[dict[int, str]] = {
    HTTPStatus.TEMPORARY_REDIRECT: "; it is no longer the leader",
    HTTPStatus.UNAUTHORIZED: f"; check mesos.mesos_agent_secret_path or ${SECRET_VARIABLE}",
    HTTPStatus.FORBIDDEN: "; allow this request for our principal in the master's ACLs",
    HTTPStatus.NOT_FOUND: "; check that mesos_master_fqdn names a Mesos master",
    HTTPStatus.SERVICE_UNAVAILABLE: "; there is no leading master at the moment",
}


class MasterError(ClustermanError):
    """`status` is 0 when there was no usable response."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Reply(NamedTuple):
    status: int
    location: str
    body: bytearray


class Masters:
    """A cluster's masters, found from the URL of any one of them."""

    def __init__(self, url: str, secret_file: Path | None = None, timeout: float = _TIMEOUT_SECONDS) -> None:
        self._url, self._secret_file, self._timeout = url, secret_file, timeout
        self._http = urllib3.PoolManager(maxsize=16, retries=False)
        self._last_leader = url

    def leader(self) -> "Leader":
        """Asks every time, because in old Mesos versions a former leader returns an empty cluster and no error."""
        try:
            self._last_leader = self._follow(self._url)
        except MasterError as error:
            if error.status or self._last_leader == self._url:
                raise
            try:
                self._last_leader = self._follow(self._last_leader)
            except MasterError:
                raise error from None
        return Leader(self, self._last_leader)

    def close(self) -> None:
        self._http.clear()

    def _follow(self, url: str) -> str:
        """A server is accepted as the leader, and is sent the secret, only if it names itself as the leader."""
        asked: list[str] = []
        while url not in asked and len(asked) < _MAX_REDIRECTS:
            asked.append(url)
            try:
                reply = self.request("GET", url, "/master/redirect", trusted=url == self._url)
            except MasterError as error:
                if len(asked) == 1:
                    raise
                raise MasterError(error.status, f"{asked[-2]} names {url} as the leader, but {error}") from error
            if reply.status != HTTPStatus.TEMPORARY_REDIRECT:
                raise _error_of(url, "GET", "/master/redirect", reply)
            url = _named_by(url, reply.location)
            if url == asked[-1]:
                return url
        raise MasterError(
            HTTPStatus.TEMPORARY_REDIRECT,
            f"the Mesos masters do not agree on a leader: {' names '.join([*asked, url])}",
        )

    def request(self, method: str, url: str, path: str, body: object = None, *, trusted: bool = True) -> _Reply:
        headers = {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "clusterman"}
        try:
            headers |= authorization(self._secret_file) if trusted else {}
        except ClustermanError as error:
            raise MasterError(0, str(error)) from error
        deadline = time.monotonic() + self._timeout
        try:
            response = self._http.request(
                method,
                url + path,
                body=None if body is None else msgspec.json.encode(body),
                headers=headers,
                timeout=urllib3.Timeout(connect=min(self._timeout, 5), read=self._timeout),
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
            data = bytearray()
            with contextlib.closing(response):
                while chunk := response.read1(1 << 20):
                    data += chunk
                    if len(data) > MOST_BYTES:
                        raise MasterError(0, f"{url}{path} is larger than the limit of {MOST_BYTES:,} bytes")
                    if time.monotonic() > deadline:
                        raise TimeoutError
        except (urllib3.exceptions.ReadTimeoutError, TimeoutError) as error:
            raise MasterError(
                0, f"the Mesos master at {url} did not answer {method} {path} within {self._timeout:g} s"
            ) from error
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = error.__cause__ or error
            raise MasterError(
                0,
                f"the Mesos master at {url} cannot be reached ({cause}); "
                "check that it is running, and check mesos_master_fqdn",
            ) from error
        return _Reply(response.status, response.headers.get("Location", ""), data)


class Leader:
    """One master, so that replies which are read together come from the same one."""

    def __init__(self, masters: Masters, url: str) -> None:
        self._masters, self.url = masters, url

    def get(self, path: str, kind: type[_T]) -> _T:
        delays = list(_RETRY_DELAYS_SECONDS)
        while True:
            try:
                data = self._call("GET", path)
                break
            except MasterError as error:
                if not (delays and _is_transient(error)):
                    raise
            time.sleep(delays.pop(0))
        try:
            return msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise MasterError(0, f"the response from {self.url}{path} cannot be read: {error}") from error

    def post(self, path: str, body: object) -> None:
        self._call("POST", path, body)

    def _call(self, method: str, path: str, body: object = None) -> bytearray:
        reply = self._masters.request(method, self.url, path, body)
        if reply.status != HTTPStatus.OK:
            raise _error_of(self.url, method, path, reply)
        return reply.body


def _is_transient(error: MasterError) -> bool:
    """A timeout is not retried, because growth would wait for it again."""
    dropped = isinstance(error.__cause__, urllib3.exceptions.ProtocolError)
    return dropped or error.status == HTTPStatus.TOO_MANY_REQUESTS or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR


def _named_by(url: str, location: str) -> str:
    """A master names its leader as `//host:port`. A proxy may add a scheme and a path."""
    try:
        named = urlsplit(urljoin(url, location))
        valid = location and named.hostname and named.port != 0 and "@" not in named.netloc
    except ValueError:
        valid = False
    if not valid or named.scheme not in ("https", urlsplit(url).scheme):
        raise MasterError(
            HTTPStatus.TEMPORARY_REDIRECT,
            f"the Mesos master at {url} names a leader whose address is malformed, or is not HTTPS when its own is",
        )
    return f"{named.scheme}://{named.netloc.lower()}{named.path.rstrip('/')}"


def _error_of(url: str, method: str, path: str, reply: _Reply) -> MasterError:
    detail = " ".join(reply.body[:300].decode(errors="replace").split())
    status = f"{reply.status}: {detail}" if detail else reply.status
    hint = _HINTS.get(reply.status, _HINTS[HTTPStatus.NOT_FOUND] if reply.status == HTTPStatus.OK else "")
    return MasterError(reply.status, f"the Mesos master at {url} answered {method} {path} with {status}{hint}")
