import re

import pytest
import typer

from clusterman.cli.app import app
from tests.support.in_process import Site, run

WIDE = {"COLUMNS": "200"}


def every_command(command=None, path=()):
    command = command or typer.main.get_command(app)
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from every_command(child, (*path, name))


COMMANDS = dict(every_command())


def text_of(result):
    return " ".join(re.sub(r"\x1b\[[\d;]*m|│", "", result.output).split())


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_every_single_valued_option_refuses_two_values(path):
    command = COMMANDS[path]
    for option in command.params:
        if option.param_type_name == "option" and not (option.multiple or option.is_flag):
            arguments = [option.opts[0], *["1"] * option.nargs, option.opts[-1], *["2"] * option.nargs]
            with pytest.raises(Exception, match=f"^{option.opts[0]} takes one value"):
                command.make_context("clusterman", arguments)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["offset", "1", "--pool", "ci"], "--pool takes one value, but was given 'ci' and 'web'"),
        (["offset", "1", "--role=ci"], "--pool takes one value"),
        (["--env-config-path", "other.yaml", "disable"], "--env-config-path takes one value"),
        (["--env-config-path", "other.yaml", "metrics", "list"], "--env-config-path takes one value"),
        (["history", "--dry-runs", "--live"], "--dry-runs and --live contradict each other"),
    ],
)
def test_a_conflict_names_the_flag_and_changes_nothing(tmp_path, arguments, words):
    site = Site(tmp_path, 1)
    result = site(*arguments, env=WIDE)
    assert result.exit_code == 2
    assert words in text_of(result)
    assert site.world.store.pause(site.world.now()) is None


def test_the_same_value_twice_is_accepted_and_a_flag_wins_over_its_variable(tmp_path):
    site = Site(tmp_path, 1)
    result = site("--env-config-path", site.service_file, "enable", "--pool", "web", env={"CMAN_POOL": "ci"})
    assert result.stdout == "prod/web is enabled\n"


@pytest.mark.parametrize("path", [(), ("history",), ("metrics",), ("metrics", "list")], ids=" ".join)
def test_help_shows_no_value_for_a_flag(path):
    text = text_of(run(*path, "--help", env=WIDE))
    assert "--help -h Show this message" in text
    assert "bool" not in text.lower()
