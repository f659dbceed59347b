import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from clusterman.config.json_schema import json_schema

EXAMPLES = Path(__file__).parents[2] / "examples"


def errors(file, text):
    schema = json.loads(json.dumps(json_schema(file), allow_nan=False))
    return [error.json_path for error in Draft202012Validator(schema).iter_errors(yaml.safe_load(text))]


def test_the_schemas_are_valid_and_accept_every_example():
    pools = [*EXAMPLES.glob("clusters/*/*.kubernetes"), *EXAMPLES.glob("clusters/*/*.mesos"), *EXAMPLES.glob("pools/*")]
    for file, paths in (("service", [EXAMPLES / "clusterman.yaml"]), ("pool", pools)):
        Draft202012Validator.check_schema(json_schema(file))
        assert {path.name: errors(file, path.read_text()) for path in paths} == {path.name: [] for path in paths}
    assert len(pools) >= 7


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("scaling_limits: {max_tasks_to_kill: inf}\nx-anchors: [1]\nautoscaling: {setpoint_margin: 1}", []),
        ("autoscaling: {setpoint: 70}", ["$.autoscaling.setpoint"]),
        ("autoscaling: {setpiont: 0.7}", ["$.autoscaling"]),
        ("draining: {mode: gentle}", ["$.draining.mode"]),
        ("clusters: {}", ["$"]),
    ],
)
def test_an_editor_would_mark_mistakes(text, expected):
    assert errors("pool", text) == expected
