import pytest

from clusterman import PoolId
from clusterman.config.loading import load_simulation
from clusterman.core.policy import RecyclingPolicy
from clusterman.errors import ConfigError


def load(*overrides, base=None):
    return load_simulation(PoolId("c", "p"), None, None, [f"node_migration.{each}" for each in overrides], base)


def test_clustermans_spellings():
    policy = load("trigger.max_uptime=30d", "strategy={rate: 5%, bootstrap_timeout: 600}").policy
    assert policy.recycling == RecyclingPolicy(max_uptime_seconds=30 * 86400, share=0.05, patience_seconds=600)
    assert load(base=policy).policy == policy
    assert load("strategy.rate='3'").policy.recycling.nodes == 3


def test_an_uptime_under_a_day_is_ignored_with_a_warning():
    settings = load("trigger.max_uptime=30")
    assert settings.policy.recycling.max_uptime_seconds is None
    assert "in seconds" in settings.warnings[0]


@pytest.mark.parametrize(
    "key", ["strategy.rate=0", "strategy.rate=0.1", "strategy.rate=200%", "trigger.max_uptime=old"]
)
def test_errors_name_the_key(key):
    with pytest.raises(ConfigError, match=key.partition("=")[0]):
        load(key)
