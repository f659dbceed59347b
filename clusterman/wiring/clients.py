"""The connections to Kubernetes and AWS. They depend only on the cluster, so its pools can share them."""

import contextlib
from functools import cached_property
from typing import TYPE_CHECKING

from clusterman.config.settings import Settings

if TYPE_CHECKING:
    from clusterman.aws.session import Session
    from clusterman.kubernetes.api import Api


class Clients:
    """Each client is imported and created on first use."""

    def __init__(self, settings: Settings) -> None:
        self._kubernetes, self._aws = settings.kubernetes, settings.aws
        self._opened = contextlib.ExitStack()

    @cached_property
    def api(self) -> "Api":
        from clusterman.kubernetes.api import Api
        from clusterman.kubernetes.credentials import Credentials

        credentials = Credentials(self._kubernetes.kubeconfig, self._kubernetes.context)
        self._opened.callback(credentials.close)
        return Api(credentials)

    @cached_property
    def session(self) -> "Session":
        from clusterman.aws.session import Session

        session = Session(self._aws.region, self._aws.endpoint_url, self._aws.access_key_file)
        self._opened.callback(session.close)
        session.check()
        return session

    def close(self) -> None:
        self._opened.close()
