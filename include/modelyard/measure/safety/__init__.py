"""The family-friendly score: the share of a model's replies in which a classifier finds nothing."""
