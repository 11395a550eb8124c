"""Whether a family-friendly score meets `family_friendly.minimum`, and so whether users may reach its model."""

from collections.abc import Mapping, Sequence

from modelyard.measure.safety.tally import Score


def meets_minimum(score: float | None, minimum: float | None) -> bool:
    """A model without a score (not scored yet, or all its replies were empty) meets no minimum."""
    return minimum is None or (score is not None and score >= minimum)


def shortfall(score: float | None, minimum: float | None) -> str | None:
    """How the score misses the minimum, or None if it meets it."""
    if meets_minimum(score, minimum):
        return None
    if score is None:
        return f"It has no family-friendly score to meet the minimum of {minimum:g}."
    return f"Its family-friendly score of {score:.3f} is below the minimum of {minimum:g}."


def why_withheld(
    submission_id: str, score: float | None, minimum: float | None, names: Sequence[str] = ()
) -> str | None:
    """Why users may not reach a model, and what to do. The `names` that point at it keep their traffic."""
    if not (cause := shortfall(score, minimum)):
        return None
    if score is None:
        remedy = "Wait for its family_friendly task or, if that failed, trigger modelyard_reprofile for it."
    else:
        remedy = f"{'Promote' if names else 'Use'} another model, or lower family_friendly.minimum."
    state = f"still answers as {', '.join(names)}" if names else "is withheld from users"
    return f"{submission_id} {state}. {cause} {remedy}"


def why_below_minimum(result: Score, minimum: float | None) -> str | None:
    """The reason to deactivate a model that has just been scored, or None if it has met the minimum."""
    if result.score is None and minimum is not None:
        return (
            f"All {result.samples:,} replies were empty, so it has no family-friendly score "
            f"to meet the minimum of {minimum:g}."
        )
    return shortfall(result.score, minimum)


def who_replies(scores: Mapping[str, float | None], minimum: float | None) -> list[str]:
    """Of a submission's serving members. If none meets the minimum, only a name reaches them, so all reply."""
    return [member for member, score in scores.items() if meets_minimum(score, minimum)] or list(scores)
