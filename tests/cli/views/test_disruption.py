"""Repair, drift and windows in `status`, `why`, records, Events and gauges."""

import pytest

from clusterman.cli.views.record import print_record
from clusterman.core.disruption import Disruption, DisruptionPolicy, NodeLimit, Window
from clusterman.core.policy import DriftPolicy, RepairPolicy
from clusterman.planner.reports.why import explain_node, node_in_plan
from tests.cli.views.test_consolidation import show_status
from tests.daemon.test_costs import events_of, gauges_after, page_of
from tests.support.builders import deploy, minutes, pool
from tests.support.inspection import inputs_of
from tests.support.node_faults import fail

DRIFT = "it runs ami-1, and its group now launches ami-2"


@pytest.fixture
def world():
    world = pool(12, image="ami-1")
    deploy(world, "web", 1.4, 24)
    world.cloud.set_image(world.cloud.by_id["a"], "ami-2")
    fail(world, "node-005")
    return world


@pytest.fixture
def record(world):
    at_noon = Window(causes=(Disruption.CONSOLIDATION,), start=720, end=780)
    limits = DisruptionPolicy(max_nodes=NodeLimit(1), windows=(at_noon,))
    return minutes(world, 1, drift=DriftPolicy(enabled=True), repair=RepairPolicy(enabled=True), disruption=limits)[0]


def test_status_shows_drift_although_rolling_is_off(world, capsys):
    show_status(world)
    printed = " ".join(capsys.readouterr().out.split())
    assert f"Drifted: 12 nodes node-001, node-002, node-003 and 9 more: {DRIFT}; drift.enabled is false" in printed
    assert "node-005: it has been unreachable for 0 s; it stays, because repair.enabled is false" in printed


def test_a_record_shows_the_budget_and_the_next_window(record, capsys):
    print_record(record)
    assert (
        "1 of at most 1 node being replaced\n  consolidation may begin again at 2026-01-01T12:00:00Z"
        in capsys.readouterr().out
    )


@pytest.mark.parametrize(
    ("node", "fate", "words"),
    [
        ("node-001", "kept", f"{DRIFT}; it is being replaced"),
        ("node-002", "stays", f"{DRIFT}; it waits for its turn"),
        ("node-005", "stays", "it has been unreachable for 0 s; it is replaced in 30 min unless it recovers"),
    ],
)
def test_why_answers_from_a_record(record, node, fate, words):
    answer = node_in_plan(record, node)
    assert answer.fate == fate
    assert words in [reason.message for reason in answer.reasons]


def test_why_answers_for_a_node_that_the_record_leaves_out(world):
    inputs = inputs_of(world)
    answer = explain_node(inputs.pool_state(), inputs.decision(), "node-012")
    assert answer.reasons[0].message == f"{DRIFT}; drift.enabled is false"


def test_events(record):
    found = {(event.key, event.reason, event.warning) for event in events_of(record)}
    assert found >= {
        ("node-001", "ReplacingDrifted", False),
        ("node-002", "Drifted", False),
        ("node-005", "Unhealthy", True),
    }


def test_gauges(record):
    value = gauges_after(record)
    assert (value("unhealthy_nodes"), value("drifted_nodes")) == (1, 12)
    assert (value("disruption_nodes"), value("disruption_max_nodes")) == (1, 1)
    assert [value("disruption_allowed", cause=cause) for cause in ("drift", "consolidation")] == [1, 0]


def test_the_page_names_the_nodes(world, record, monkeypatch):
    assert f"{DRIFT}; it is being replaced" in page_of(world, monkeypatch)
