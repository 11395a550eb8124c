"""An interval for a share of replies, when replies to the same conversation tend to agree."""

from collections.abc import Collection, Sequence


def share_interval(groups: Collection[Sequence[bool]], confidence: float = 0.95) -> tuple[float, float]:
    """Each group holds the outcomes of one conversation, and none is empty.

    This is Clopper and Pearson's interval when each group has one outcome, or agrees with itself.
    """
    opposite = [[not outcome for outcome in group] for group in groups]
    tail = (1 - confidence) / 2
    return _lower_bound(groups, tail), 1 - _lower_bound(opposite, tail)


def _lower_bound(groups: Collection[Sequence[bool]], tail: float) -> float:
    """Gaffke's bound: add one group in which all failed, and weight the groups at random (Dirichlet).

    The weighted share is approximated by the beta distribution with its mean and variance.
    """
    from scipy.special import betaincinv

    if not any(map(any, groups)):
        return 0.0
    counts = [(sum(group), float(len(group))) for group in groups]
    counts.append((0, sum(size for _, size in counts) / len(counts)))
    total = sum(size for _, size in counts)
    mean = sum(passed for passed, _ in counts) / total
    squares = sum((passed - mean * size) ** 2 for passed, size in counts)
    variance = squares / total**2 * len(counts) / (len(counts) + 1)
    effective_size = mean * (1 - mean) / variance - 1
    return float(betaincinv(mean * effective_size, (1 - mean) * effective_size, tail))
