"""From the outcomes of battles to ratings, and the decisions made from them. No I/O."""
