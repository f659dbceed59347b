"""Turns values into the shapes of an SVG chart. templates/chart.html writes them, and style.css colours them."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Final, NamedTuple

from clusterman.core.wording import moment

Point = tuple[float, float]

_WIDTH, _LEFT, _RIGHT, _TOP = 1100, 64, 1088, 14
_LABEL_HEIGHT: Final = 24
_MAX_TICKS: Final = 6
_DAY: Final = 86400
_TIME_STEPS: Final = (
    1, 2, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200,
    *(days * _DAY for days in (1, 2, 7, 14, 30, 90)),
)  # fmt: skip


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[tuple[float, str]]

    def share(self, value: float) -> float:
        """Returns 0 at the low end of the axis, and 1 at the high end."""
        return (value - self.low) / (self.high - self.low or 1)


class Shape(NamedTuple):
    """One SVG element."""

    tag: str
    attributes: dict[str, object]
    text: str = ""


def number(value: float) -> str:
    """Returns a number as a chart shows it: with decimals only if it is below 10."""
    return f"{value:,.0f}" if abs(value) >= 10 else f"{value:.3f}".rstrip("0").rstrip(".")


def value_axis(low: float, high: float, label: Callable[[float], str] = number) -> Axis:
    rough = (high - low) / _MAX_TICKS or 1
    power = 10 ** math.floor(math.log10(rough))
    step = next((n * power for n in (1, 2, 5) if n * power >= rough), 10 * power)
    return Axis(low, high, [(value, label(value)) for value in _multiples(step, low, high)])


def time_axis(start: float, end: float) -> Axis:
    rough = (end - start) / _MAX_TICKS
    step = next((step for step in _TIME_STEPS if step >= rough), math.ceil(rough / _DAY) * _DAY)
    time_of_day = slice(11, 19 if step < 60 else 16)
    ticks = [(t, moment(t)[time_of_day if t % _DAY else slice(5, 10)]) for t in _multiples(step, start, end)]
    return Axis(start, end, ticks)


def _multiples(step: float, low: float, high: float) -> list[float]:
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


class Chart:
    """Later shapes are drawn over earlier ones. A `style` is a CSS class."""

    def __init__(
        self, title: str, x: Axis, y: Axis, *, legend: Sequence[tuple[str, str]] = (), height: int = 230
    ) -> None:
        """`legend` holds a style and a label for each entry."""
        self.title, self.legend = title, legend
        self.view_box = f"0 0 {_WIDTH} {height + _LABEL_HEIGHT}"
        self.shapes: list[Shape] = []
        self._x_axis, self._y_axis, self._bottom = x, y, height
        for value, label in y.ticks:
            level = self._y(value)
            self._add("line", "grid", x1=_LEFT, x2=_RIGHT, y1=level, y2=level)
            self._add("text", "y-label", label, x=_LEFT - 6, y=level)
        for value, label in x.ticks:
            self._add("text", "x-label", label, x=min(self._x(value), _RIGHT - 14), y=height + 19)

    def steps(self, style: str, points: Sequence[Point], *, filled: bool = False) -> None:
        """Draws a series in which each value lasts until the next, and the last until the end of the axis."""
        if not points:
            return
        left, first = self._x(points[0][0]), self._y(points[0][1])
        path = f"M{left},{first}" + "".join(f"H{self._x(x)}V{self._y(y)}" for x, y in points) + f"H{_RIGHT}"
        self._add("path", style, d=f"{path}V{self._bottom}H{left}Z" if filled else path)

    def line(self, style: str, points: Iterable[Point]) -> None:
        self._add("polyline", style, points=" ".join(f"{self._x(x)},{self._y(y)}" for x, y in points))

    def dot(self, style: str, point: Point, tooltip: str, label: str = "") -> None:
        x, y = self._x(point[0]), self._y(point[1])
        self._add("circle", style, cx=x, cy=y, r=6 if label else 4, data_tip=tooltip)
        if label:
            self._add("text", "dot-label", label, x=x + 9, y=y - 6)

    def hanging_bar(self, style: str, x: float, amount: float) -> None:
        """Draws a bar down from the top edge. It has a minimum length, so that a small amount is still visible."""
        self._add("rect", style, x=self._x(x), y=0, width=2.5, height=round(8 + self._bottom - self._y(amount), 1))

    def mark(self, style: str, x: float) -> None:
        """Draws a small mark under the horizontal axis."""
        self._add("rect", style, x=self._x(x), y=self._bottom + 1, width=1.2, height=5)

    def tooltips(self, texts: Sequence[str], details: dict[int, str] | None = None) -> None:
        """Divides the width equally among the texts. A detail is shown from its position until the next detail.

        Call this last. It needs tooltip.js, so it has no effect on a page that allows no script.
        """
        size = {"x": _LEFT, "y": 0, "width": _RIGHT - _LEFT, "height": self._bottom}
        tips = json.dumps({"texts": texts, "details": details or {}}, separators=(",", ":"))
        self._add("rect", "surface", "", **size, data_tips=tips)

    def _add(self, tag: str, style: str, text: str = "", **attributes: object) -> None:
        named = {name.replace("_", "-"): value for name, value in attributes.items()}
        self.shapes.append(Shape(tag, {"class": style, **named}, text))

    def _x(self, value: float) -> float:
        return round(_LEFT + self._x_axis.share(value) * (_RIGHT - _LEFT), 1)

    def _y(self, value: float) -> float:
        return round(self._bottom - self._y_axis.share(value) * (self._bottom - _TOP), 1)
