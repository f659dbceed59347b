"""The config files' JSON Schema, for editors."""

import math
from typing import Any

import msgspec

from clusterman.config import schema

FILES: dict[str, type[schema.Section]] = {"service": schema.ServiceFile, "pool": schema.PoolFile}


def json_schema(file: str) -> dict[str, Any]:
    generated = msgspec.json.schema(FILES[file])
    for section in generated["$defs"].values():
        section |= {"additionalProperties": False, "patternProperties": {"^x-": {}}}
        for key, rule in section["properties"].items():
            if rule.get("default") == math.inf:
                del rule["default"]
            if rule.get("description", "").endswith("or inf"):
                section["properties"][key] = {"anyOf": [rule, {"const": "inf"}], "description": rule["description"]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"clusterman {file} file", **generated}
