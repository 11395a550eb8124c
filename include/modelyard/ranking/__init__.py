"""Which model is better: battles, ratings and the leaderboard."""
