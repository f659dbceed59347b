"""The parameters of each built-in signal."""

from typing import Annotated, Final, Literal

from msgspec import Meta

from clusterman.config.schema import Amount, Count, Flag, PendingPodsParameters, Seconds, Section, Text, Url

Minutes = Annotated[float, Meta(gt=0, le=1e6, description="a number of minutes above 0")]
Headers = Annotated[dict[str, str], Meta(description="a mapping of header names to text")]


class Amounts(Section):
    cpus: Amount | None = None
    mem: Amount | None = None
    disk: Amount | None = None
    gpus: Amount | None = None


class Prometheus(Section):
    url: Url
    cpus: Text | None = None
    mem: Text | None = None
    disk: Text | None = None
    gpus: Text | None = None
    max_age_seconds: Annotated[float, Meta(ge=1, le=1e5, description="a number of seconds, 1 or more")] = 300
    headers: Headers = {}


class Statistic(Section):
    metric: Text
    type: Annotated[
        Literal["system_metrics", "app_metrics", "metadata"],
        Meta(description="system_metrics, app_metrics or metadata"),
    ] = "system_metrics"
    minute_range: Minutes = 10
    statistic: Annotated[
        str,
        Meta(
            pattern=r"^(latest|mean|max|p\d\d?(\.\d+)?)$", description="latest, mean, max or a percentile such as p95"
        ),
    ] = "latest"
    factor: Amount = 1


class Metric(Section):
    cpus: Statistic | None = None
    mem: Statistic | None = None
    disk: Statistic | None = None
    gpus: Statistic | None = None


class Queue(Amounts, kw_only=True):
    url: Url
    in_flight: Flag = True


class Http(Section):
    url: Url
    headers: Headers = {}


class Command(Section):
    command: Annotated[
        list[str], Meta(min_length=1, description="a list of words, such as [./need, --json]; no shell is used")
    ]


class Window(Amounts, kw_only=True):
    start: Text
    name: Text | None = None
    end: Text | None = None
    minutes: Minutes | None = None
    min_capacity: Count | None = None
    max_capacity: Count | None = None
    forbid_removals: Flag = False


class Schedule(Section):
    windows: list[Window]
    time_zone: Text = "UTC"
    lead_seconds: Seconds = 0


class Headroom(Amounts, kw_only=True):
    pods: Annotated[int, Meta(ge=1, le=10_000, description="a whole number from 1 to 10,000")]


class Forecast(Section):
    max_unmet: Annotated[float, Meta(gt=0, lt=1, description="a fraction above 0, such as 0.001")] = 0.001
    join_seconds: Annotated[float, Meta(gt=0, le=3600, description="a number of seconds up to 3600")] = 300


BUILT_IN: Final[dict[str, type[Section]]] = {
    "pending_pods": PendingPodsParameters,
    "prometheus": Prometheus,
    "metric": Metric,
    "queue": Queue,
    "http": Http,
    "command": Command,
    "schedule": Schedule,
    "headroom": Headroom,
    "forecast": Forecast,
}
ASK_OUTSIDE: Final = ("prometheus", "queue", "http", "command")
SELF_CONTAINED: Final = ("pending_pods", "schedule", "headroom")
