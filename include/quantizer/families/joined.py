"""Where a checkpoint has the rows of a matrix that transformers cuts or joins as it loads it."""

from collections.abc import Iterator
from typing import Any

from quantizer.families.expected import height_of
from quantizer.families.family import Family


def stored_rows(config: dict[str, Any], family: Family, loaded: str) -> Iterator[tuple[str, int, range]]:
    """Each stored part that has some, its height, and the loaded matrix's rows as counted from its first."""
    for whole, pieces in family.joined.items():
        heights = [height for piece in pieces if (height := height_of(config, piece))]
        if len(heights) < len(pieces):
            continue
        start, total = 0, sum(heights)
        for piece, height in zip(pieces, heights, strict=True):
            if loaded == piece:
                yield whole, total, range(start, start + height)
            elif loaded == whole:
                yield piece, height, range(-start, total - start)
            start += height
