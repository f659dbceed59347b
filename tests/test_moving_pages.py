"""Every key, command and flag of ours that the pages on moving in name exists."""

import re
from pathlib import Path

import pytest
import typer

from clusterman.cli.app import app
from clusterman.config.json_schema import FILES, json_schema
from clusterman.config.loading import load_settings
from clusterman.operations.first_config.flags import RULES

DOCS = Path(__file__).parents[1] / "docs"
AUTOSCALER, KARPENTER = DOCS / "from-cluster-autoscaler.md", DOCS / "from-karpenter.md"
# Names of ours that are not keys, and those of other programs that look like keys.
NOT_KEYS = {"scale_down", "like_group", "cluster_autoscaler_*"}


def dotted_keys(node, definitions, path=""):
    """A list adds nothing to the path, and a mapping of names adds NAME."""
    node = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    for each in [*node.get("anyOf", ()), *filter(None, [node.get("items")])]:
        yield from dotted_keys(each, definitions, path)
    children = dict(node.get("properties", {}))
    if isinstance(node.get("additionalProperties"), dict):
        children["NAME"] = node["additionalProperties"]
    for name, child in children.items():
        yield path + name
        yield from dotted_keys(child, definitions, f"{path}{name}.")


def our_side(page):
    """The code spans, without those in the first column of a table, which are the other program's."""
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    return re.findall(r"`([^`]+)`", re.sub(r"^\|[^|]*\|", "", text, flags=re.MULTILINE))


@pytest.mark.parametrize("page", [AUTOSCALER, KARPENTER], ids=lambda page: page.name)
def test_every_key_exists(page):
    keys = {key for schema in map(json_schema, FILES) for key in dotted_keys(schema, schema.get("$defs", {}))}
    named = {span for span in our_side(page) if re.fullmatch(r"[a-z]\w*[_.][\w.]+", span)}
    assert len(named) > 20
    assert named - keys - NOT_KEYS == set()


@pytest.mark.parametrize("page", [AUTOSCALER, KARPENTER, DOCS / "getting-started.md"], ids=lambda page: page.name)
def test_every_command_and_flag_exists(page):
    commands = typer.main.get_command(app).commands
    named = re.findall(r"(?:^|`)clusterman ([a-z-]+)( [^`#\n]*)?(?=`|\n| *#)", our_commands(page), re.MULTILINE)
    assert named
    for name, arguments in named:
        flags = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", arguments)) - flags == set(), name


def our_commands(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return "\n".join([*blocks, *(f"`{span}`" for span in our_side(page))])


@pytest.mark.parametrize("flag", RULES)
def test_each_flag_that_init_carries_over_has_a_row_with_its_key_and_default(flag):
    row = next(line for line in AUTOSCALER.read_text().splitlines() if re.search(f"`--{flag}[`=]", line))
    _, _, default, keys, *_ = row.split("|")
    assert default.strip() == (RULES[flag].default or "")
    assert f"`{RULES[flag].key}`" in keys


def test_the_pool_file_for_karpenters_users_is_valid(tmp_path):
    (tmp_path / "prod").mkdir()
    (tmp_path / "clusterman.yaml").write_text("clusters: {prod: {aws_region: us-east-1}}")
    (tmp_path / "prod/default.kubernetes").write_text(
        re.search(r"```yaml\n(.*?)```", KARPENTER.read_text(), re.DOTALL)[1]
    )
    assert load_settings(tmp_path / "clusterman.yaml", "prod", "default").warnings == ()
