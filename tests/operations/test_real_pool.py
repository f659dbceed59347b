"""`simulate` and `tune` on the recorded metrics of a pool."""

import contextlib
import math

import pytest
from msgspec import structs

from clusterman.core.group_metrics import NODES, SHAPES, Kind, Nodes, Shape, as_value, from_value
from clusterman.core.metrics import MetricType, Sample, pool_key
from clusterman.core.resources import CPU
from clusterman.cycle.metrics_writer import MetricsWriter
from clusterman.errors import ConfigError, StorageError
from clusterman.operations.collect import collect_pool
from clusterman.operations.simulation.request import SimulationRequest
from clusterman.operations.simulation.running import run_simulation, run_tuning
from clusterman.operations.simulation.scenarios import load_scenarios
from clusterman.pool_manager import PoolManager
from clusterman.simulator.recorded import Recording
from clusterman.simulator.scoring import summarise
from clusterman.simulator.world import World
from tests.support.builders import deploy, generous, minutes, pool, size
from tests.support.recorded_pool import GENERAL, MEMORY_HEAVY, dry_run_beside_another, export


class Quiet:
    def note(self, text):
        pass

    def progress(self, title, total):
        return contextlib.nullcontext(lambda done: None)


def request_for(path, **options):
    return SimulationRequest(metrics_files=[path], overrides=["autoscale_signal.period_minutes=5"], **options)


def simulate(path, warm_up=None, **options):
    return run_simulation(request_for(path, **options), Quiet(), warm_up=warm_up)


def by_group(summary, field):
    return {group.name: getattr(group, field) for group in summary.groups}


def recorded(world, name):
    return world.store.series(MetricType.METADATA, pool_key(name, world.pool), 0, math.inf)


@pytest.fixture(scope="module")
def world():
    return dry_run_beside_another()


@pytest.fixture(scope="module")
def metrics(world, tmp_path_factory):
    return export(world, tmp_path_factory.mktemp("metrics") / "web.json.gz")


@pytest.fixture(scope="module")
def result(metrics):
    return simulate(metrics)


def test_what_really_ran_costs_what_its_instances_cost(result):
    expected = {"general": 8 * 6 * 0.384, "memory": 4 * 3 * 0.504, "gpu": 2 * 6 * 1.212}
    assert by_group(result.recorded, "cost") == pytest.approx(expected)
    assert result.recorded.cost == pytest.approx(sum(expected.values()))


def test_the_simulation_starts_with_the_nodes_that_really_ran(result):
    assert by_group(result.summaries[0], "most_nodes") == {"general": 8, "memory": 4, "gpu": 2}


def test_the_simulation_keeps_the_gpus_that_are_needed_at_their_own_price(metrics):
    (summary,) = simulate(metrics, "5h").summaries
    assert by_group(summary, "gpu_hours")["gpu"] == 2  # one is in use, and the setpoint is 0.7
    assert by_group(summary, "cost")["gpu"] == pytest.approx(2 * 1.212)


def test_the_simulation_empties_the_group_that_is_more_expensive_for_the_demand(metrics):
    assert by_group(simulate(metrics, "1h").summaries[0], "node_hours")["memory"] == 0


def test_a_pool_whose_first_group_is_gone_starts_with_enough_nodes(tmp_path):
    world = pool(2)
    deploy(world, "web", 1, 5)
    minutes(world, 1)
    world.add_group("new", 2, allocatable=size())
    world.cloud.set_desired("a", 0)
    world.sleep(60)
    del world.cloud.by_id["a"]
    minutes(world, 2)
    (summary,) = simulate(export(world, tmp_path / "m.json.gz")).summaries
    assert by_group(summary, "most_nodes") == {"new": 2}
    assert summary.unmet_share == 0


def test_one_sentence_compares_the_two(result):
    (finding,) = result.findings
    saving = 1 - result.summaries[0].cost / result.recorded.cost
    assert f"costs {saving:.1%} less than what really ran" in finding.text


def test_a_warm_up_is_left_out_of_what_really_ran_too(metrics):
    assert by_group(simulate(metrics, "4h").recorded, "node_hours") == {"general": 16, "gpu": 4, "memory": 0}


def test_what_several_pools_really_ran_is_added_together(metrics, result):
    scenarios = load_scenarios(request_for(metrics))
    trace, both = scenarios.all[0].trace, Recording.of_pools(dict.fromkeys("ab", scenarios.recording))
    summary = summarise(both.as_run(structs.replace(trace, values=[value * 2 for value in trace.values])))
    alone = by_group(result.recorded, "cost")
    assert by_group(summary, "cost") == {f"{pool}/{name}": cost for pool in "ab" for name, cost in alone.items()}
    assert summary.unmet_share == result.recorded.unmet_share


def test_other_nodes_are_compared_with_the_real_ones(metrics, result):
    other = simulate(metrics, nodes=["name=new,cpus=16,mem=64000,gpus=1,price=1"])
    assert list(by_group(other.summaries[0], "cost")) == ["new"]
    assert other.recorded == result.recorded


def test_tune_shows_what_really_ran_in_the_later_part(metrics):
    tuned = run_tuning(request_for(metrics), Quiet(), 0.01)
    assert tuned.recorded.node_hours == 10 * 2
    assert "what really ran" in tuned.findings[-1].text


def test_metrics_without_groups_give_an_average_node_and_the_real_node_hours(world, tmp_path):
    old = simulate(export(world, tmp_path / "old.json.gz", keep=lambda sample: not sample.key.startswith("group_")))
    assert list(by_group(old.summaries[0], "cost")) == ["nodes"]
    assert old.recorded.node_hours == 10 * 6 + 4 * 3
    assert any("one average node" in note for note in old.notes)


def test_groups_that_were_recorded_only_lately_are_used_but_not_compared(world, tmp_path):
    upgraded = world.now() - 2 * 3600
    path = export(world, tmp_path / "m.json.gz", keep=lambda s: s.time > upgraded or not s.key.startswith("group_"))
    partly = simulate(path)
    assert set(by_group(partly.summaries[0], "cost")) == {"general", "memory", "gpu"}
    assert partly.recorded is None
    assert any("pass --start-time" in note for note in partly.notes)


def groups_of(world, tmp_path, cycles=2):
    minutes(world, cycles)
    scenarios = load_scenarios(request_for(export(world, tmp_path / "m.json.gz")))
    return {group.name: group for group in scenarios.all[0].groups}, scenarios.notes


def test_a_group_keeps_its_weight_priority_and_sizes(tmp_path):
    group = groups_of(pool(2, weight=2, priority=3, min_size=4, max_size=10), tmp_path)[0]["a"]
    assert (group.weight, group.priority, group.min_size, group.max_size) == (2, 3, 4, 10)


def test_a_groups_minimum_size_is_simulated(tmp_path):
    world = pool(3, min_size=3)
    deploy(world, "web", 1, 1)
    minutes(world, 11)
    assert simulate(export(world, tmp_path / "m.json.gz")).summaries[0].node_hours == 3 * 10 / 60


def test_a_group_without_a_price_is_not_free(tmp_path):
    world = pool(1, price=0.2)
    world.add_group("b", 1, allocatable=size(8))
    groups, notes = groups_of(world, tmp_path)
    assert groups["b"].prices.at(0) == 0.4
    assert any("b (m5.xlarge) has no recorded price" in note for note in notes)


def test_a_price_changes_when_it_really_did(tmp_path):
    world = pool(1, price=0.2, min_size=1)
    minutes(world, 2)
    changed = world.now()
    world.cloud.change(next(iter(world.cloud.by_id["a"].instances)), price=0.3)
    prices = groups_of(world, tmp_path)[0]["a"].prices
    assert [prices.at(changed - 1), prices.at(changed)] == [0.2, 0.3]


def test_a_direct_group_keeps_its_types_and_limits(tmp_path):
    world = World()
    world.add_direct_group("any", [GENERAL, MEMORY_HEAVY], 1, limits={CPU: 64_000})
    deploy(world, "web", 1, 4)
    (group,) = groups_of(world, tmp_path)[0].values()
    assert (group.name, group.direct_group, group.limits.cpus) == ("any (m5.2xlarge)", "any", 64)
    assert by_group(simulate(tmp_path / "m.json.gz").summaries[0], "most_nodes") == {"any": 1}


def test_the_groups_are_stored_when_they_change_and_once_an_hour(world):
    start = recorded(world, SHAPES)[0][0]
    assert [time - start for time, _ in recorded(world, NODES)] == [3600 * hour for hour in range(7)]


def test_the_groups_are_stored_again_after_a_failed_write(monkeypatch):
    world = pool(1)
    arguments = MetricsWriter(world.pool), generous(), PoolManager(world.cloud, world.cluster, world), world.store

    def fail(samples):
        list(samples)
        raise StorageError("full")

    with monkeypatch.context() as patch:
        patch.setattr(world.store, "add_samples", fail)
        with pytest.raises(StorageError):
            collect_pool(*arguments)
    collect_pool(*arguments)
    assert len(recorded(world, SHAPES)) == 1


def test_the_stored_format():
    stored = {"paid|a|b|m5.large": 2.0, "ready|a|b|m5.large": 1, "price|a|b|m5.large": 0.1, "later|a|b|m5.large": 7}
    assert from_value(stored, Nodes) == {Kind("a|b", "m5.large"): Nodes(2, 1, 0.1)}


def test_very_many_groups_stay_within_one_item_of_dynamodb():
    value = as_value({Kind(f"{number:0255}", "m5.large"): Shape(2, 8000, max_size=9) for number in range(1000)})
    assert 200_000 < sum(map(len, value)) < 400_000


@pytest.mark.parametrize("value", [3, {"paid|a|m5.xlarge": -1}, {"paid|a|m5.xlarge": 1e9}, {"paid|a|m5.xlarge": 0.5}])
def test_a_damaged_metric_is_named(tmp_path, value):
    world = pool(1)
    minutes(world, 3)
    sample = Sample(MetricType.METADATA, pool_key(NODES, world.pool), int(world.now()) - 120, {})
    world.store.add_samples([structs.replace(sample, value=value)])
    with pytest.raises(ConfigError, match="the metric group_nodes is not valid at 2026-01-01T00:01:00Z"):
        simulate(export(world, tmp_path / "m.json.gz"))


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["a/web.yaml", "b/web.yaml", "a/api.yaml"], ["a/web.yaml", "b/web.yaml", "api"]),
        (["web.yaml", "web.json"], ["web.yaml", "web.json"]),
        (["web.yaml", "web.yaml"], ["web", "web (2)"]),
        (["really ran.yaml"], ["really ran (2)"]),
    ],
)
def test_runs_have_distinct_names(metrics, tmp_path, files, names):
    paths = [tmp_path / name for name in files]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text("{}")
    assert [scenario.name for scenario in load_scenarios(request_for(metrics, pool_configs=paths)).all] == names
