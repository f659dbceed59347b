"""docs/reasons.md, the enum and the code list the same reason codes."""

import ast
import re
from pathlib import Path

import pytest

from clusterman.core.reasons import ReasonCode

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def source():
    files = (ROOT / "clusterman").rglob("*.py")
    return [(path.name, node) for path in files for node in ast.walk(ast.parse(path.read_text()))]


def test_the_docs_describe_each_code_once():
    documented = re.findall(r"^\| `(\w+)` \| \S", (ROOT / "docs/reasons.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(ReasonCode)


def test_no_reason_is_built_from_a_bare_string(source):
    calls = [(name, node) for name, node in source if isinstance(node, ast.Call) and node.args]
    reasons = [(name, call) for name, call in calls if getattr(call.func, "id", "") in ("Reason", "Blocker")]
    assert reasons
    assert [f"{name}:{call.lineno}" for name, call in reasons if isinstance(call.args[0], ast.Constant)] == []


def test_every_code_is_used(source):
    attributes = [node for _, node in source if isinstance(node, ast.Attribute)]
    used = {node.attr for node in attributes if getattr(node.value, "id", "") == "ReasonCode"}
    assert set(ReasonCode.__members__) - used == set()
