import pytest
from msgspec import structs

from clusterman.cli.views.record import print_record
from clusterman.cli.views.status import print_status
from clusterman.core.offerings import Market
from clusterman.core.replacements import Stage
from clusterman.planner.reports.status import status_of
from clusterman.simulator.direct import DirectGroup
from tests.support.inspection import inputs_of
from tests.support.priced import (
    MEDIUM,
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


def show_status(world):
    status = status_of(inputs_of(world).pool_state(), world.pool)
    print_status(status, verbose=False, only_idle=False, only_orphans=False)


@pytest.mark.parametrize(
    ("stage", "progress"),
    [(Stage.LAUNCHING, "launching for 0 s"), (Stage.DRAINING, "draining for 0 s"), (Stage.DONE, "done after 2 min")],
)
def test_a_record_shows_the_replacement(capsys, stage, progress):
    print_record(stages()[stage])
    assert (
        f"Replacement: saves 0.300 an hour for 6 evictions\n  {progress}\n"
        "  old  large  0.400  node-001\n"
        "  new  small  0.100  in nodes, on-demand, zone-a\n"
    ) in capsys.readouterr().out


def test_a_record_shows_why_a_replacement_was_abandoned(capsys):
    print_record(abandoned())
    assert (
        "would have saved 0.300 an hour for 6 evictions\n  abandoned: consolidation is off" in capsys.readouterr().out
    )


def test_a_direct_launch_is_not_shown_as_a_desired_capacity(capsys):
    _, record = direct_growth()
    print_record(record)
    printed = capsys.readouterr().out
    assert "nodes  2 small (on-demand, zone-a)  0.100 an hour each" in printed
    assert "desired capacity" not in printed
    assert record.headline == "target 0 to 2; launching 2 small (on-demand, zone-a)"


def test_status_shows_the_replacement_under_way(capsys):
    world = leftover()
    play_until(world, world.autoscaler(consolidating(), PODS_ONLY), Stage.LAUNCHING)
    world.sleep(10)
    show_status(world)
    assert "saves 0.300 an hour for 6 evictions\n  launching for 10 s" in capsys.readouterr().out


def test_status_shows_why_an_expensive_node_stays(capsys):
    world = leftover()
    too_small_a_saving(world)
    show_status(world)
    assert "node-001  costs 0.400 an hour, 0.325 more than its pods need: replacing it" in capsys.readouterr().out


def test_status_marks_spot_nodes(capsys):
    show_status(leftover(markets=(Market.SPOT,)))
    assert "large spot" in capsys.readouterr().out


def test_status_lists_the_offerings_that_are_avoided(capsys):
    world = estate("direct", offered=[SMALL, MEDIUM], stock={"small/zone-a/on-demand": 0})
    run(world, "web", 1, 1)
    play(world, tight(), 1)
    show_status(world)
    assert "small/zone-a/on-demand is avoided for now: InsufficientInstanceCapacity" in capsys.readouterr().out


def test_every_hourly_amount_from_estimated_prices_says_so(capsys, monkeypatch):
    describe = DirectGroup._describe
    monkeypatch.setattr(DirectGroup, "_describe", lambda group: structs.replace(describe(group), estimated_prices=True))
    for record in stages().values():
        print_record(record)
        print(record.summary)
    show_status(leftover())
    printed = capsys.readouterr().out
    assert printed.count("an estimated") == printed.count("an hour") > 10
