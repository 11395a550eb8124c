"""A model against a team's own cases, and against a baseline."""
