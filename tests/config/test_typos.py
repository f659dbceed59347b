import pytest

from clusterman import ConfigError
from clusterman.config.loading import load_settings


@pytest.fixture
def load(tmp_path):
    def load(site, pool=""):
        (tmp_path / "prod").mkdir()
        (tmp_path / "service.yaml").write_text(f"clusters:\n  prod:\n    {site}\n")
        (tmp_path / "prod/web.kubernetes").write_text(f"{pool}\nresource_groups: [{{asg: {{name: a}}}}]")
        return load_settings(tmp_path / "service.yaml", "prod", "web", None, tmp_path)

    return load


def test_a_leading_zero_is_not_octal(load):
    settings = load("aws_account_number: 012345670123", "scaling_limits: {min_capacity: 010, max_capacity: 1_000}")
    assert (settings.aws.account, settings.policy.min_capacity, settings.policy.max_capacity) == (
        "012345670123",
        10,
        1000,
    )


def test_a_blank_context_does_not_become_the_current_one(load):
    with pytest.raises(ConfigError, match="kube_context: has no value"):
        load("kube_context:")


def test_a_pasted_code_fence_is_named(load):
    with pytest.raises(ConfigError, match=r"line 1: .*remove the ``` lines"):
        load("aws_region: us-west-2", "```yaml")
