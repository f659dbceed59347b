"""Turns values into the shapes of an SVG chart. templates/chart.html writes them, and style.css colours them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Final, NamedTuple

from clusterman.core.wording import moment

Point = tuple[float, float]

_WIDTH: Final = 100_000  # of the plot, in its own units; it is stretched to the page's width
_TOP: Final = 14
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


class Tip(NamedTuple):
    """A tooltip. Without `y`, it applies from its `x` until the next one."""

    x: float
    text: str
    y: float | None = None
    detail: str = ""  # a second paragraph, which many tooltips may share
    attracts: bool = False  # it is shown whenever the pointer is near, however narrow it is


def number(value: float) -> str:
    """Returns a number as a chart shows it: with decimals only if it is below 10."""
    for suffix, unit in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(value) >= max(unit, 1e5):
            return f"{value / unit:.4g}{suffix}"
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
    """Later shapes are drawn over earlier ones. A `style` is a CSS class.

    Only the plot is stretched to the page's width. Text and dots are placed by percentages, so they keep their size.
    """

    def __init__(
        self,
        title: str,
        x: Axis,
        y: Axis,
        *,
        legend: Sequence[tuple[str, str]] = (),
        height: int = 230,
        zooms: bool = False,
    ) -> None:
        """`legend` holds a style and a label for each entry. Charts that `zoom` have the same time axis."""
        self.title, self.legend, self.height, self.width = title, legend, height, _WIDTH
        self.span = (x.low, x.high) if zooms else None
        self.plot: list[Shape] = []
        self.shapes: list[Shape] = []  # drawn over the plot
        self.tips: dict[str, object] = {}
        self._x_axis, self._y_axis = x, y
        self.y_labels = [(self._y(value), label) for value, label in y.ticks]
        self.x_labels = [(self._percent(value), label) for value, label in x.ticks]

    def steps(self, style: str, points: Sequence[Point], *, filled: bool = False) -> None:
        """Draws a series in which each value lasts until the next, and the last until the end of the axis."""
        if not points:
            return
        left, level = self._x(points[0][0]), self._y(points[0][1])
        path = f"M{left},{level}"
        for x, y in points:
            if self._y(y) != level:
                level = self._y(y)
                path += f"H{self._x(x)}V{level}"
        path += f"H{_WIDTH}V{self.height}H{left}Z" if filled else f"H{_WIDTH}"
        self.plot.append(_shape("path", style, d=path))

    def line(self, style: str, points: Iterable[Point]) -> None:
        self.plot.append(_shape("polyline", style, points=" ".join(f"{self._x(x)},{self._y(y)}" for x, y in points)))

    def box(self, style: str, corner: Point, opposite: Point, opacity: float = 1) -> None:
        (left, top), (right, bottom) = ((self._x(x), self._y(y)) for x, y in (corner, opposite))
        self.plot.append(_shape("path", style, d=f"M{left},{top}H{right}V{bottom}H{left}Z", fill_opacity=opacity))

    def gaps(self, style: str, gaps: Sequence[tuple[float, float, float, float]]) -> None:
        """Fills each (start, end, low, high), and marks it at the top edge, so that a small one is still visible."""
        if gaps:
            scaled = [(self._x(start), self._x(end), self._y(low), self._y(high)) for start, end, low, high in gaps]
            self.plot.append(_shape("path", style, d="".join(f"M{a},{y}H{b}V{z}H{a}Z" for a, b, y, z in scaled)))
            self.plot.append(_shape("path", f"{style} flag", d="".join(f"M{a},4H{b}" for a, b, _, _ in scaled)))

    def dot(self, style: str, point: Point, label: str = "") -> None:
        x, y = self._percent(point[0]), self._y(point[1])
        self.shapes.append(_shape("circle", style, cx=x, cy=y, r=6 if label else 4))
        if label:
            side = {"dx": 9} if self._x_axis.share(point[0]) < 0.8 else {"dx": -9, "text_anchor": "end"}
            self.shapes.append(_shape("text", "dot-label", label, x=x, y=y - 6, **side))

    def tooltips(self, tips: Sequence[Tip]) -> None:
        """The arrow keys follow their order. This needs tooltip.js, so it does nothing where no script is allowed."""
        details = {detail: position for position, detail in enumerate(dict.fromkeys(tip.detail for tip in tips))}
        rows = [
            (self._x(tip.x), None if tip.y is None else self._y(tip.y), tip.text, details[tip.detail], +tip.attracts)
            for tip in tips
        ]
        self.tips = {"width": _WIDTH, "rows": rows, "details": list(details)} if rows else {}

    def _x(self, value: float) -> int:
        return round(self._x_axis.share(value) * _WIDTH)

    def _percent(self, value: float) -> str:
        return f"{100 * self._x_axis.share(value):.2f}%"

    def _y(self, value: float) -> float:
        return round(self.height - self._y_axis.share(value) * (self.height - _TOP), 1)


def _shape(tag: str, style: str, text: str = "", **attributes: object) -> Shape:
    return Shape(tag, {"class": style, **{name.replace("_", "-"): value for name, value in attributes.items()}}, text)
