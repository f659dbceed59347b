import re
import subprocess
import sys
from pathlib import Path

import pytest

from clusterman.cli.views.record import print_record
from tests.support.builders import *

ROOT = Path(__file__).parents[2]
SERVICE = ["--env-config-path", str(ROOT / "examples/clusterman.yaml")]


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


def clusterman(*arguments):
    return run("-m", "clusterman", *arguments)


def test_the_demo_has_a_rush_an_orphan_a_saving_and_no_harm(tmp_path):
    result = clusterman("demo", "--report", tmp_path / "demo.html")
    assert "pool" in (tmp_path / "demo.html").read_text()
    assert result.returncode == 0
    assert result.stderr == ""
    for words in (
        "grows 12 to 30",
        "it did not become a ready node",
        "0 nodes terminated with work still running",
    ):
        assert words in result.stdout
    assert re.search(r"replaced \d+ m5\.2xlarge by \d+ c6a\.2xlarge: saves \$0\.\d\d an hour", result.stdout)
    assert "\x1b" not in result.stdout
    cost, unpriced, saving = map(float, re.findall(r"\$([\d.]+)", result.stdout.partition("The money")[2]))
    assert saving == pytest.approx(unpriced - cost, abs=0.011)
    assert saving > 0.1 * unpriced


def test_a_name_beyond_ascii_is_printed_in_any_locale(tmp_path, monkeypatch):
    (tmp_path / "service.yaml").write_text("clusters: {zürich: {}}", "utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert clusterman("list-clusters", "--env-config-path", tmp_path / "service.yaml").stdout == "zürich\n"


def test_the_library_example():
    assert run(ROOT / "examples/library.py").stdout.startswith("1 to 5: 10 cpus requested")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["autoscale"], "--cluster"),
        ([*SERVICE, "autoscale", "--cluster", "prd"], "did you mean prod?"),
        (["autoscale", *SERVICE, "--cluster", "prod", "--role", "wbe"], "the pools are batch, ci,"),
        (
            ["autoscale", *SERVICE, "--cluster", "prod", "--pool", "web", "--set", "autoscaling.setpoint=70"],
            "write 0.7",
        ),
        (["autoscale", "--env-config-path", "/no/such.yaml", "--cluster", "prod"], "No such file"),
    ],
)
def test_bad_usage_or_config_exits_2(arguments, words):
    result = clusterman(*arguments)
    assert result.returncode == 2
    assert result.stdout == ""
    assert words in result.stderr
    assert "Traceback" not in result.stderr


def test_help_imports_no_client():
    imported = run("-X", "importtime", "-m", "clusterman", "autoscale", "--help").stderr
    assert "typer" in imported
    assert "boto" not in imported
    assert "| kubernetes" not in imported


def test_a_plan_is_printed_in_full_and_names_are_not_markup(capsys):
    world = pool(4)
    run_on(world, ["node-001"], 0.1, protection="is annotated [bold]x[/bold]")
    add_pending(world, 16)
    print_record(plan(world, Asks(cpus=0)))
    printed = capsys.readouterr().out
    for words in (
        "dry run",
        "4 now, 0 wanted, 1 planned",
        "a  4 to 1 (-3)",
        "Remove 3 instances",
        "needs 16 cpu",
        "[bold]x[/bold]",
    ):
        assert words in printed
