import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

from clusterman.cli.app import app
from tests.support.in_process import records, run

SERVICE = Path(__file__).parents[2] / "examples/clusterman.yaml"


def commands(group=None, path=()):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        elif not command.hidden:
            yield (*path, name), command


def test_each_command_has_an_example_that_uses_only_its_own_flags():
    faults = {}
    for path, command in commands():
        example = re.search(rf"Examples?:.*?clusterman {' '.join(path)}\b([^|>]*)", command.help, re.DOTALL)
        flags = {word for word in shlex.split(example[1]) if word.startswith("--")} if example else {"no example"}
        if unknown := flags - {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}:
            faults[path] = unknown
    assert faults == {}


def test_no_commands_help_imports_a_client():
    script = f"""
import sys
from clusterman.cli.app import app
for path in {[(), *(path for path, _ in commands())]}:
    app([*path, "--help"], standalone_mode=False)
print("clients:", sorted({{"boto3", "botocore", "kubernetes"}} & set(sys.modules)))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.count("Usage:") == len(list(commands())) + 1
    assert printed.splitlines()[-1] == "clients: []"


@pytest.mark.parametrize(
    ("line", "variables", "offered"),
    [
        ("hist", {}, ["history"]),
        (f"status --env-config-path {SERVICE} --cluster ", {}, ["prod"]),
        (f"--env-config-path {SERVICE} why --cluster prod --pool w", {}, ["web", "workers"]),
        ("disable --pool c", {"CMAN_ENV_CONFIG_PATH": str(SERVICE), "CMAN_CLUSTER": "prod"}, ["ci"]),
        (f"status --env-config-path {SERVICE} --cluster wrong --pool ", {}, []),
        ("status --env-config-path /no/such --cluster ", {}, []),
    ],
)
def test_completion(line, variables, offered):
    words = {"COMP_WORDS": f"clusterman {line}", "COMP_CWORD": str(line.count(" ") + 1)}
    assert run(env={"_CLUSTERMAN_COMPLETE": "complete_bash", **words, **variables}).output.split() == offered


def test_listing():
    service = ("--env-config-path", SERVICE)
    assert "prod" in records(run(*service, "list-clusters", "--json"))[0]
    (pools,) = records(run("list-pools", *service, "--cluster", "prod", "--json"))
    assert set(pools) == {"kubernetes", "mesos"}
    assert {"ci", "web"} <= set(pools["kubernetes"])
    assert "did you mean prod?" in run("list-pools", *service, "--cluster", "prd").error


def test_node_info_says_the_same_in_yaml_and_json():
    (info,) = records(run("node-info", "--json"))
    assert list(info) == ["cpu_count", "memory_bytes", "version", "errors"]
    assert yaml.safe_load(run("node-info").stdout) == info
