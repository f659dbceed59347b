"""The principal and secret for a Mesos master. They never appear in a message."""

import base64
import os
from pathlib import Path
from typing import Final

import msgspec

from clusterman.errors import ConfigError

SECRET_VARIABLE: Final = "PAASTA_SECRET_MESOS_SLAVE"
_MAX_BYTES: Final = 65_536


class _Credential(msgspec.Struct):
    principal: str
    secret: str


def authorization(secret_file: Path | None) -> dict[str, str]:
    """Returns the header to send, if any. The file is read each time, so that a rotated secret needs no restart."""
    if secret_file:
        origin = f"{secret_file} (mesos.mesos_agent_secret_path)"
        try:
            with secret_file.open("rb") as file:
                data = file.read(_MAX_BYTES)
        except OSError as error:
            raise ConfigError(f"{origin} cannot be read: {error.strerror}") from error
    elif not (data := os.fsencode(os.environ.get(SECRET_VARIABLE, ""))):
        return {}
    else:
        origin = f"${SECRET_VARIABLE}"
    words = _principal_and_secret(data)
    if len(words) != 2 or b":" in words[0]:
        raise ConfigError(
            f'{origin} must hold {{"principal": "...", "secret": "..."}}, or those two words; no colon in the principal'
        )
    return {"Authorization": f"Basic {base64.b64encode(b':'.join(words)).decode()}"}


def _principal_and_secret(data: bytes) -> list[bytes]:
    if not data.lstrip().startswith(b"{"):
        return data.split()
    try:
        credential = msgspec.json.decode(data, type=_Credential)
    except (msgspec.DecodeError, UnicodeError):
        return []
    return [credential.principal.encode(), credential.secret.encode()]
