import msgspec
import pytest

from clusterman import PoolId
from clusterman.core.selectors import matches
from clusterman.kubernetes.migrations import NodeMigration, condition_of, fault_of, parse_selectors, to_migration


@pytest.mark.parametrize(
    ("condition", "actual", "holds"),
    [
        ("kernel ge 5.15", "5.15.0-1051-aws", True),
        ("kernel ge 5.9", "5.10.205-195.807.amzn2.x86_64", True),
        ("kernel gt 5.15", "5.15.0-1051-aws", False),
        ("kernel ge 5.15.0-1052", "5.15.0-1051-aws", False),
        ("Kernel LT v6", "5.15.0", True),
        ("kernel notin 5.4,5.15", "5.15.0", False),
        ("kernel eq 6.1", "", None),
        ("lsbrelease eq 22.04", "Ubuntu 22.04.3 LTS", True),
        ("lsbrelease ge 2023", "Amazon Linux 2", False),
        ("lsbrelease eq 12.0", "Debian GNU/Linux 12 (bookworm)", True),
        ("instance-type in M5.large,m6i.large", "m5.large", True),
        ("instance_type ne m5.large", "m5.large", False),
        ("uptime lt 2d", "172799.5", True),
        ("uptime le 3600", "3601", False),
    ],
)
def test_conditions(condition, actual, holds):
    parsed = condition_of(*condition.split())
    assert fault_of(parsed) is None
    assert parsed.holds(actual) is holds


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("colour eq red", "the traits are kernel"),
        ("instance_type ge m5.large", "its operators are eq, ne, in, notin"),
        ("instance_type eq m5", "like m6i.large"),
        ("kernel eq 5,6", "in or notin"),
        ("kernel in ,", "not a valid kernel"),
        ("lsbrelease eq jammy", "like 22.04"),
        ("uptime lt soon", "like 14d"),
        ("uptime gt 7d", "with lt or le"),
    ],
)
def test_invalid_conditions(condition, words):
    assert words in fault_of(condition_of(*condition.split()))


def test_only_the_adapter_requires_ec2_instance_type_names():
    spec = {"cluster": "c", "pool": "p", "condition": {"trait": "instance_type", "target": "n2-standard-4"}}
    migration = to_migration(msgspec.convert({"spec": spec}, NodeMigration), PoolId("c", "p"))
    assert migration.condition.fault is None
    assert "like m6i.large" in migration.fault


@pytest.mark.parametrize(
    ("text", "holds"),
    [("a=1", True), ("a == 1, b", False), ("a!=1", False), ("a in (0, 1),!b", True), ("a notin (1)", False)],
)
def test_selectors(text, holds):
    assert matches(parse_selectors((text,)), {"a": "1"}) is holds


def test_an_invalid_migration_is_marked_and_another_pools_is_skipped():
    spec = {"cluster": "c", "pool": "p", "label_selectors": ["a=(1"], "condition": {"trait": "kernel", "target": "6"}}
    raw = msgspec.convert({"metadata": {"name": "m"}, "spec": spec}, NodeMigration)
    assert "not a label selector" in to_migration(raw, PoolId("c", "p")).fault
    assert to_migration(raw, PoolId("c", "other")) is None
