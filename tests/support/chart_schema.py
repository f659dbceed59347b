"""Writes the Helm chart's values.schema.json: python -m tests.support.chart_schema"""

import json
from pathlib import Path

import yaml

from clusterman.config.json_schema import json_schema

CHART = Path(__file__).parents[2] / "deploy/helm/clusterman"
COMMAND = "python -m tests.support.chart_schema"
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_NEW_SECTIONS = ("persistence", "serviceMonitor", "prometheusRule", "podDisruptionBudget")
_NEW_LISTS = ("extraArgs", "extraVolumes", "extraVolumeMounts")


def _lenient(rule):
    """Keeps keys and bounds. It drops types, because the daemon also takes "0.8", `yes` and `EVICT`."""
    if options := rule.get("anyOf"):
        return _lenient(options[0]) if len(options) == 2 and options[1] in ({"type": "null"}, {"const": "inf"}) else {}
    if "$ref" in rule:
        return {"$ref": rule["$ref"].replace("$defs", "definitions")}
    kept = {key: rule[key] for key in _BOUNDS if key in rule}
    for key in ("items", "additionalProperties"):
        if isinstance(rule.get(key), dict) and (inner := _lenient(rule[key])):
            kept[key] = inner
    return kept


def _closed(properties):
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def chart_schema():
    sections = json_schema("service")["$defs"] | json_schema("pool")["$defs"]
    definitions = {
        name: _closed({key: _lenient(rule) for key, rule in section["properties"].items()})
        | {"patternProperties": section["patternProperties"]}
        for name, section in sorted(sections.items())
    }
    defaults, flag = yaml.safe_load((CHART / "values.yaml").read_text()), {"type": "boolean"}
    values = {
        "pools": {"type": ["object", "null"], "additionalProperties": {"$ref": "#/definitions/PoolFile"}},
        "service": {"$ref": "#/definitions/ServiceFile"},
        "allPools": flag,
        "image": {"properties": {"digest": {"type": "string", "pattern": "^(sha256:[0-9a-f]{64})?$"}}},
        "imagePullSecrets": {"type": ["array", "null"], "items": {"type": "object", "required": ["name"]}},
        **{name: {"type": ["array", "null"]} for name in _NEW_LISTS},
        **{name: _closed({key: {} for key in defaults[name]} | {"enabled": flag}) for name in _NEW_SECTIONS},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": f"Written by `{COMMAND}`.",
        "properties": values,
        "definitions": definitions,
    }


if __name__ == "__main__":
    (CHART / "values.schema.json").write_text(json.dumps(chart_schema(), indent=2) + "\n")
