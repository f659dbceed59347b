"""`manage`, as an operator types it."""

import pytest

from tests.support.builders import *
from tests.support.in_process import records


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["manage"], "exactly one of"),
        (["manage", "--target-capacity", "1.5", "--yes"], "min, max or a whole number"),
        (["manage", "--mark-stale", "--only", "b", "--yes"], "groups and nodes are a, ip-1"),
    ],
)
def test_a_mistake_lists_the_choices_and_changes_nothing(site, arguments, words):
    before = site.world.cloud.groups()
    assert words in site(*arguments).error
    assert site.world.cloud.groups() == before


@pytest.mark.parametrize(("answer", "status", "after"), [("\n", 1, 2), ("", 1, 2), ("no\n", 1, 2), ("Y\n", 0, 6)])
def test_manage_previews_warns_and_goes_ahead_only_on_a_yes(site, answer, status, after):
    result = site("manage", "--target-capacity", "6", input=answer)
    assert result.exit_code == status
    assert desired(site.world) == [after]
    assert "2 now, 6 wanted, 6 planned" in result.stdout
    assert "the signal wants 2, so the next cycle would undo this" in result.stderr


def test_a_dry_run_wins_over_yes_and_warns_of_a_target_that_it_cannot_reach(site):
    result = site("manage", "--target-capacity", "min", "--dry-run", "--yes", "--json")
    assert records(result)[0]["applied_target"] == 2
    assert "reaches 2, not 0" in result.stderr
    site("manage", "--target-capacity", "max", "--dry-run", "--yes")
    assert desired(site.world) == [2]


def test_a_yes_covers_only_what_was_previewed(site, monkeypatch):
    def slow_yes(dialog, question):
        site.world.cloud.set_desired("a", 9)
        return True

    monkeypatch.setattr("clusterman.cli.views.manage.Dialog.confirm", slow_yes)
    result = site("manage", "--target-capacity", "6")
    assert "has changed since the preview" in result.error
    assert desired(site.world) == [9]


def test_marking_stale_and_undoing_it(site):
    def stale():
        return [instance.stale for instance in site.world.cloud.by_id["a"].alive]

    (preview,) = records(site("manage", "--mark-stale", "--dry-run", "--json"))
    assert len(preview["instances"]) == 2
    assert preview["next_decision"]["groups"][0]["desired"] == 4
    assert stale() == [False, False]
    site("manage", "--mark-stale", "--only", "ip-2", "--yes")
    assert stale() == [False, True]
    site("manage", "--clear-stale", "--only", "a", "--yes")
    assert stale() == [False, False]
