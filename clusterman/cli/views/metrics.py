"""What `metrics list` prints."""

import json

from clusterman.cli.views.output import print_table, say
from clusterman.core.wording import count, moment
from clusterman.operations.metrics import Series


def print_series(series: Series, *, as_json: bool) -> None:
    rows = []
    for (kind, key), points in series.items():
        first, last, value = moment(points[0][0]), moment(points[-1][0]), points[-1][1]
        if as_json:
            entry = {"type": kind, "key": key, "points": len(points), "first": first, "last": last, "value": value}
            print(json.dumps(entry))
        else:
            shown = f"{value:,.6g}" if isinstance(value, int | float) else count(len(value), "value")
            rows.append((key.partition("|")[0], shown, f"{len(points):,}", f"from {first} to {last}"))
    print_table(rows, right=(1, 2))
    if not series and not as_json:
        say("Nothing is recorded yet. Each cycle of `clusterman autoscale`, including a dry run, records metrics.")
