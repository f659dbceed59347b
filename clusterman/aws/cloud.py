"""A pool's groups, of every kind."""

from collections.abc import Mapping, Sequence

from clusterman.aws.auto_scaling import AutoScalingGroups
from clusterman.aws.session import Session
from clusterman.core.discovery import GroupSelector
from clusterman.core.record import PoolId
from clusterman.errors import ConfigError


class AwsCloud(AutoScalingGroups):
    def __init__(
        self, session: Session, pool: PoolId, selectors: Sequence[GroupSelector], on_demand_prices: Mapping[str, float]
    ) -> None:
        if any(selector.kind != "asg" for selector in selectors):
            raise ConfigError("fleets are not supported; use Auto Scaling groups (asg)")
        super().__init__(session, pool, selectors)
