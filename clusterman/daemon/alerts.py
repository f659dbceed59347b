"""Alerts, to a webhook or to Sensu."""

import json
import socket
from collections.abc import Mapping
from typing import Any, Final

from clusterman import http_client
from clusterman.core.plan import ALERTS
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import PoolId, Record
from clusterman.errors import ClustermanError

BAD_CONFIG: Final = "bad_config"
ALERT_NAMES: Final = tuple(sorted({*ALERTS, BAD_CONFIG}))
_REMIND_SECONDS: Final = 4 * 3600
_TIMEOUT_SECONDS: Final = 5
_SENSU_CRITICAL: Final = 2
_SENSU_NAMES: Final = {"signal_failed": "signal_configuration_failed"}


def alerts_in(record: Record, *, on_max_capacity: bool) -> dict[str, str]:
    firing = {reason.code: reason.message for reason in reversed(record.reasons) if reason.code in ALERTS}
    return {code: message for code, message in firing.items() if on_max_capacity or code != ReasonCode.MAX_CAPACITY}


class Webhook:
    """Posts when an alert fires or resolves, and again every four hours. A failed post is retried."""

    def __init__(self, url: str, pool: PoolId) -> None:
        self.url, self._pool = url, pool
        self.sent_at: dict[str, float] = {}

    def update(self, firing: Mapping[str, str], now: float) -> None:
        for name in ALERT_NAMES:
            if name in firing and abs(now - self.sent_at.get(name, float("-inf"))) >= _REMIND_SECONDS:
                self._post(name, "firing", firing[name])
                self.sent_at[name] = now
            elif name in self.sent_at and name not in firing:
                self._post(name, "resolved", "")
                del self.sent_at[name]

    def _post(self, name: str, status: str, message: str) -> None:
        pool = self._pool
        text = f"{pool.cluster}/{pool.pool}: {name} is {status}" + (f": {message}" if message else "")
        body = {"alert": name, "status": status, "cluster": pool.cluster, "pool": pool.pool, "message": message}
        # Chat services read <...> as a link or a mention.
        body["text"] = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        try:
            answer = http_client.post_json(self.url, body, timeout=_TIMEOUT_SECONDS)
        except http_client.RequestFailed as error:
            raise ClustermanError(f"the webhook cannot be reached ({error})") from None
        if answer >= 300:
            raise ClustermanError(f"the webhook answered {answer}")


class Sensu:
    """Writes check results to a Sensu client's socket. Sensu keeps the state, so every check is sent each time."""

    def __init__(
        self, address: tuple[str, int], fields: Mapping[str, Any], pool: PoolId, period_seconds: float
    ) -> None:
        self._address, self._period = address, period_seconds
        self._common = {"handler": "default", **fields, "source": f"{pool.cluster}_{pool.pool}"}

    def update(self, firing: Mapping[str, str], failure: str | None) -> None:
        self._send("check_clusterman_autoscaler_service", failure, ttl=round(max(5 * self._period, 300)))
        for name in ALERT_NAMES:
            self._send(_SENSU_NAMES.get(name, f"clusterman_{name}"), firing.get(name))

    def _send(self, name: str, problem: str | None, **fields: object) -> None:
        check = {
            **self._common,
            **fields,
            "name": name,
            "status": _SENSU_CRITICAL if problem else 0,
            "output": problem or "OK",
        }
        try:
            with socket.create_connection(self._address, _TIMEOUT_SECONDS) as connection:
                connection.sendall(json.dumps(check, default=str).encode() + b"\n")
        except (OSError, ValueError) as error:
            raise ClustermanError(
                f"Sensu at {self._address[0]}:{self._address[1]} cannot be reached: {error}"
            ) from error
