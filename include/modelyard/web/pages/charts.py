"""Charts as plain geometry, which `templates/chart.html` draws.

Positions are percentages, so a chart fits any width with no script and its text keeps its size.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

from modelyard.web.pages.labels import Label, with_room

_STEPS = 5
_COLOURS = 8


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    tip: str
    interval: tuple[float, float] | None = None
    flag: str | None = None
    link: str | None = None
    label: str | None = None


@dataclass(frozen=True)
class Series:
    name: str
    marks: Sequence[Mark]
    joined: bool = True
    look: tuple[int, int] | None = None
    """The numbers of its colour and its kind of line. By default they follow from its place in the chart."""

    def colour(self, place: int) -> int:
        return self.look[0] if self.look else place % _COLOURS

    def dashes(self, place: int) -> str:
        """Solid, dotted, dashed, and then a dash with ever more dots."""
        kind = self.look[1] if self.look else place // _COLOURS
        return ("none", "2 3")[kind] if kind < 2 else "9 3" + " 2 3" * (kind - 2)


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def from_top(self, value: float) -> float:
        return round(100 - self.at(value), 2)

    def labels(self) -> list[tuple[Label, list[str]]]:
        return with_room(Label(text, self.at(value)) for value, text in self.ticks.items())


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    series: Sequence[Series]
    rule: Mark | None = None
    """A vertical line."""

    def labels(self) -> list[tuple[Label, list[str]]]:
        return with_room(
            Label(mark.label, self.x.at(mark.x), self.y.at(mark.y), centred=False)
            for series in self.series
            for mark in series.marks
            if mark.label
        )

    def tip(self, series: Series, mark: Mark) -> str:
        """A mark with a link names itself."""
        whose = f"{series.name}, " if len(self.series) > 1 and not mark.link else ""
        return whose + mark.tip + (f" ({mark.flag})" if mark.flag else "")


def linear(title: str, values: Iterable[float], *, from_zero: bool = True, least_step: float = 0) -> Axis:
    """An axis that covers `values` and ends on round numbers."""
    covered = [*values, 0] if from_zero else list(values)
    low, high = min(covered), max(covered)
    rough = max((high - low) / _STEPS, least_step) if high - low > 1e-9 else 1
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(each * power for each in (1, 2, 5, 10, 20) if each * power >= rough)
    first = math.floor(low / step)
    ticks = [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]
    return Axis(title, ticks[0], ticks[-1], {tick: f"{tick:g}" for tick in ticks})


def over_time(moments: Sequence[float]) -> Axis:
    """`moments` are seconds since the epoch."""
    first, last = min(moments), max(moments)
    pattern = "%b %d" if last - first > 4 * 86_400 else "%b %d %H:%M"
    ticks = {
        at: datetime.fromtimestamp(at, UTC).strftime(pattern) for at in (first, (first + last) / 2, last)
    }
    margin = max(last - first, 1) * 0.06
    return Axis("Time (UTC)", first - margin, last + margin, ticks)


def over_days(days: Sequence[date]) -> Axis:
    """Positions on it are the days' ordinals."""
    ticks = days[:: math.ceil(len(days) / _STEPS)]
    pattern = "%b %Y" if len(days) > 366 else "%b %d"
    low, high = days[0].toordinal() - 0.5, days[-1].toordinal() + 0.5
    return Axis("Day (UTC)", low, high, {day.toordinal(): day.strftime(pattern) for day in ticks})


def xs(series: Sequence[Series]) -> list[float]:
    return [mark.x for each in series for mark in each.marks]


def ys(series: Sequence[Series]) -> list[float]:
    return [y for each in series for mark in each.marks for y in (mark.y, *(mark.interval or ()))]
