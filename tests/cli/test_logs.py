import json
import logging
import subprocess
import sys

import pytest

from clusterman.cli.logs import LogFormat, LogLevel, set_up_logging
from tests.support.in_process import run

NAME = "web\x1b[2J\n2026-03-01T08:00:00Z ERROR forged\r\x9b"
ESCAPED = r"web\x1b[2J\n2026-03-01T08:00:00Z ERROR forged\r\x9b"
logger = logging.getLogger("clusterman.test")


@pytest.fixture(autouse=True)
def _own_handlers(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)


def stderr_of(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False).stderr


def test_a_text_entry_is_one_escaped_line(capsys):
    set_up_logging(LogLevel.INFO)
    logger.info("zürich is 100%% full: %s", NAME)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(f"zürich is 100% full: {ESCAPED}")


def test_a_traceback_is_escaped_and_indented(capsys):
    set_up_logging(LogLevel.INFO)
    logger.error("failed", exc_info=ValueError(NAME))
    _, *rest = capsys.readouterr().err.splitlines()
    assert rest == [r"  ValueError: web\x1b[2J", r"  2026-03-01T08:00:00Z ERROR forged\r\x9b"]


def test_a_json_entry_keeps_the_name(capsys):
    set_up_logging(LogLevel.INFO, LogFormat.JSON)
    logger.info("%s", NAME)
    assert json.loads(capsys.readouterr().err)["message"] == NAME


def test_an_error_message_is_escaped(tmp_path):
    (tmp_path / "service.yaml").write_text(json.dumps({"clusters": {NAME: {}}}))
    printed = stderr_of("-m", "clusterman", "status", "--env-config-path", tmp_path / "service.yaml", "--cluster", "x")
    assert ESCAPED in printed
    assert printed.count("\n") == 1


def test_a_command_that_sets_up_no_logging_escapes_warnings():
    script = f"""
import logging
from clusterman.cli import app
app.app = lambda prog_name: logging.getLogger("clusterman").warning({NAME!r})
app.main()
"""
    assert stderr_of("-c", script) == f"{ESCAPED}\n"


def test_a_listed_name_has_no_control_characters(tmp_path):
    (tmp_path / "service.yaml").write_text(json.dumps({"clusters": {NAME: {}}}))
    printed = run("list-clusters", "--env-config-path", tmp_path / "service.yaml").stdout
    assert printed.startswith("web")
    assert printed.removesuffix("\n").isprintable()


def test_a_log_level_before_any_subcommand_is_used():
    run("--log-level", "debug", "node-info")
    assert logger.isEnabledFor(logging.DEBUG)
