import logging
import os

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.fixtures"]

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_configure():
    """No test may find real credentials or a real cluster. This comes before any fixture, whatever its scope."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "KUBE", "CMAN_", "NOTIFY_", "WATCHDOG_", "PAASTA_")):
            del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
        AWS_CONFIG_FILE=os.devnull,
        KUBECONFIG=os.path.join(os.path.dirname(__file__), "no-kubeconfig"),
    )


@pytest.fixture(autouse=True)
def _own_state(monkeypatch, tmp_path):
    # A command that was run in process leaves its logging levels behind.
    logging.disable(logging.NOTSET)
    logging.getLogger("clusterman").setLevel(logging.WARNING)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
