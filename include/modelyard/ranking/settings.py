"""What a site may choose about ratings. Only pydantic is imported: every DAG reads the settings."""

from pydantic import Field

from modelyard.typed import Typed


class RetirementRule(Typed):
    keep_top: int = Field(5, ge=1)
    battles: int = Field(5000, ge=1)
    """After this many, a model's rating is taken at its word."""
    early: bool = True
    risk: float = Field(0.025, gt=0, lt=0.5)
    """The chance that one model is ever called clearly better than its equal, however often we look."""


class RatingSettings(Typed):
    include_judge: bool = True
    retirement: RetirementRule = RetirementRule()
