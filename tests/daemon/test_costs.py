"""Launches and replacements in gauges, Events and the page."""

import pytest

from clusterman.core.replacements import Stage
from clusterman.daemon.gauges import Gauges
from clusterman.daemon.page import Page
from clusterman.kubernetes.events import Events
from tests.support.pages import rows
from tests.support.priced import (
    PODS_ONLY,
    SMALL,
    abandoned,
    consolidating,
    direct_growth,
    estate,
    leftover,
    play,
    play_until,
    run,
    stages,
    tight,
    too_small_a_saving,
)


def gauges_after(*records):
    gauges = Gauges(leftover().pool, lambda: True, dry_run=False)
    for record in records:
        gauges.observe(record, 0.1)
    labels = {"cluster": "simulated", "pool": "default.kubernetes", "dry_run": "False"}
    return lambda name, **more: gauges.registry.get_sample_value(f"clusterman_{name}", labels | more)


def events_of(*records):
    events = Events(None, lambda key: key)
    return [event for record in records for event in events.due(record, record.timestamp)]


def page_of(world, monkeypatch):
    monkeypatch.setattr("clusterman.daemon.page.time.time", world.now)
    return Page(world.pool, world.store, dry_run=False).render()


@pytest.mark.parametrize(
    ("stage", "savings"), [(Stage.LAUNCHING, [0.3, 0]), (Stage.DRAINING, [0, 0.3]), (Stage.DONE, [0, 0])]
)
def test_a_gauge_gives_the_saving_at_its_stage(stage, savings):
    value = gauges_after(stages()[stage])
    assert [value("replacement_hourly_saving", stage=each) for each in ("launching", "draining")] == savings


def test_counters_count_each_replacement_and_launch_once():
    value = gauges_after(*play(leftover(), consolidating()), abandoned())
    assert value("replacements_total", result="done") == 1
    assert value("replacements_total", result="abandoned") == 1
    assert value("replacement_savings_total") == 0.3
    assert value("launched_instances_total", market="on-demand") == 1


def test_a_counter_counts_shortfalls():
    world = estate("direct", offered=[SMALL], stock={"small/zone-a/on-demand": 0})
    run(world, "web", 1, 1)
    assert gauges_after(*play(world, tight(), 1))("launch_shortfalls_total") == 1


def test_gauges_give_the_expensive_nodes_by_reason():
    value = gauges_after(too_small_a_saving())
    assert value("expensive_nodes", code="saving_too_small") == 1
    assert value("expensive_nodes_hourly_waste", code="saving_too_small") == 0.325


def test_the_old_node_gets_one_event_for_each_step_with_the_saving():
    events = events_of(*play(leftover(), consolidating()))
    assert [event.reason for event in events] == ["Replacing", "ScaleDown", "Replaced"]
    assert {event.key for event in events} == {"node-001"}
    assert all("0.300 an hour" in event.message for event in events)


def test_an_event_says_why_a_replacement_was_abandoned():
    (event,) = events_of(abandoned())
    assert event.reason == "ReplacementAbandoned"
    assert event.message.endswith("consolidation is off")


def test_an_expensive_node_gets_one_event_with_the_reason():
    (event,) = events_of(*play(leftover(), consolidating(max_tasks_to_kill=0)))
    assert event.reason == "NotReplaced"
    assert event.message.endswith("but stays: it runs 6 tasks, and max_tasks_to_kill is 0")


def test_a_pods_event_names_what_is_launched():
    messages = {event.message for event in events_of(direct_growth()[1])}
    assert messages == {"pool default: nodes launches 2 small (on-demand, zone-a)"}


def test_a_refused_launch_gives_no_event_of_growth():
    world = estate("direct", offered=[SMALL], launch_error="UnauthorizedOperation")
    run(world, "web", 1, 1)
    assert events_of(*play(world, tight(), 1)) == []


def test_the_page_shows_the_cost_and_the_replacement(monkeypatch):
    world = leftover()
    play_until(world, world.autoscaler(consolidating(), PODS_ONLY), Stage.LAUNCHING)
    html = page_of(world, monkeypatch)
    assert "<dt>Hourly cost</dt><dd>0.400</dd>" in html
    assert "<p>replacing 1 large with 1 small, to save 0.300 an hour for 6 evictions; launching</p>" in html
    assert rows(html, "replacement")[0] == ["old: node-001", "large", "0.400"]


def test_the_page_says_why_an_expensive_node_stays(monkeypatch):
    world = leftover()
    too_small_a_saving(world)
    assert "replacing it would save at most 0.325 an hour" in rows(page_of(world, monkeypatch), "expensive")[0][2]
