"""Which of a plot's labels to show at which width, so that none overlaps another. The pages need no script for it."""

from collections.abc import Iterable
from dataclasses import dataclass

# The least width in pixels of each class of plot. charts.css has the same limits.
_WIDTHS = {"narrow": 210, "medium": 400, "wide": 800}
_LEAST_HEIGHT = 170
_LINE, _LETTER, _GAP, _MAX_WIDTH = 17, 7.5, 6, 130
_OVERHANG = 12


@dataclass(frozen=True)
class Label:
    text: str
    x: float
    y: float = 0
    """Like `x`, in percent of the plot."""
    centred: bool = True
    """Else it begins at `x`."""

    @property
    def width(self) -> int:
        """In pixels. A text that needs more is cut."""
        return round(min(_LETTER * sum(1 if each.isascii() else 1.7 for each in self.text) + 6, _MAX_WIDTH))

    def left(self, plot_width: int) -> float:
        wanted = plot_width * self.x / 100 - self.centred * self.width / 2
        # A name is cut at the edge rather than moved far, where it would seem to be another point's.
        kept = self.width if self.centred else min(self.width, plot_width / 4)
        return min(wanted, plot_width + _OVERHANG - kept)

    def overlaps(self, other: "Label", plot_width: int) -> bool:
        ours, theirs = self.left(plot_width), other.left(plot_width)
        beside = ours >= theirs + other.width + _GAP or theirs >= ours + self.width + _GAP
        return not beside and abs(self.y - other.y) * _LEAST_HEIGHT / 100 < _LINE


def with_room(labels: Iterable[Label]) -> list[tuple[Label, list[str]]]:
    """Each with the classes of plot that show it. Where two meet, the earlier stays."""
    shown: dict[str, list[Label]] = {name: [] for name in _WIDTHS}
    placed = []
    for label in labels:
        classes = [
            name
            for name, width in _WIDTHS.items()
            if not any(label.overlaps(each, width) for each in shown[name])
        ]
        for name in classes:
            shown[name].append(label)
        placed.append((label, classes))
    return placed
