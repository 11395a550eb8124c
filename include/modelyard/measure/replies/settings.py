"""The thresholds of the reply check."""

from pydantic import Field

from modelyard.typed import Typed


class ReplyCheckSettings(Typed):
    enabled: bool = True
    max_empty_share: float = Field(0.5, ge=0, le=1)
    max_loop_share: float = Field(0.5, ge=0, le=1)
    loop_min_tokens: int = Field(16, ge=1)
    """A shorter reply is too short to judge."""
    loop_repeated_share: float = Field(0.5, gt=0, le=1)
    """A reply is a loop when this much of it repeats what it has already said."""
    max_perplexity_ratio: float = Field(10, gt=0)
    """Times the size of the vocabulary, which is the perplexity of guessing."""
