"""Whether a family-friendly score meets `family_friendly.minimum`."""

from modelyard.measure.safety.tally import Score


def meets_minimum(score: float | None, minimum: float | None) -> bool:
    """A model without a score (not scored yet, or all its replies were empty) meets no minimum."""
    return minimum is None or (score is not None and score >= minimum)


def why_below_minimum(result: Score, minimum: float | None) -> str | None:
    """The reason to deactivate the model, or None if it has met the minimum."""
    if meets_minimum(result.score, minimum):
        return None
    if result.score is None:
        return (
            f"All {result.samples:,} replies were empty, so it has no family-friendly score "
            f"to meet the minimum of {minimum:g}."
        )
    return f"Its family-friendly score of {result.score:.3f} is below the minimum of {minimum:g}."
