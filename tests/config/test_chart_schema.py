import json

from tests.support.chart_schema import CHART, COMMAND, chart_schema


def test_the_charts_schema_has_the_keys_of_the_config():
    in_step = json.loads((CHART / "values.schema.json").read_text()) == chart_schema()
    assert in_step, f"the chart's values.schema.json is out of date; run `{COMMAND}`"
