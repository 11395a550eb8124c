"""The models worth choosing between: no other is both better and faster."""

import math
from collections.abc import Mapping


def unbeaten(points: Mapping[str, tuple[float, float]]) -> set[str]:
    """The keys of the (rating, throughput) points that no other exceeds in both."""
    found: set[str] = set()
    level, fastest_above, fastest = math.inf, -math.inf, -math.inf
    for key in sorted(points, key=points.__getitem__, reverse=True):
        rating, throughput = points[key]
        if rating < level:
            level, fastest_above, fastest = rating, fastest, max(fastest, throughput)
        if throughput >= fastest_above:
            found.add(key)
    return found
