"""From the outcomes of battles to ratings with intervals."""
