"""Every alert reaches those who use the Prometheus rules, and is explained."""

import re
from pathlib import Path

from clusterman.daemon.alerts import ALERT_NAMES

ROOT = Path(__file__).parents[2]


def test_every_alert_has_a_prometheus_rule():
    patterns = re.findall(r'\{alert=~?"(.+?)"', (ROOT / "deploy/prometheus/alerts.yaml").read_text())
    assert [name for name in ALERT_NAMES if not re.fullmatch("|".join(patterns), name)] == []


def test_every_alert_is_documented():
    section = (ROOT / "docs/monitoring.md").read_text().partition("## Alerts")[2]
    assert [name for name in ALERT_NAMES if f"`{name}`" not in section] == []
