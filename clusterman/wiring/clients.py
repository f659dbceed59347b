"""The connections that a pool's adapters share."""

from functools import cached_property
from typing import TYPE_CHECKING

from clusterman.config.settings import Settings

if TYPE_CHECKING:
    from clusterman.aws.session import Session
    from clusterman.kubernetes.api import Api


class Clients:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def api(self) -> "Api":
        from clusterman.kubernetes.api import Api
        from clusterman.kubernetes.credentials import Credentials

        return Api(Credentials(self.settings.kubernetes.kubeconfig, self.settings.kubernetes.context))

    @cached_property
    def session(self) -> "Session":
        from clusterman.aws.session import Session

        aws = self.settings.aws
        session = Session(aws.region, aws.endpoint_url, aws.access_key_file)
        session.check()
        return session
