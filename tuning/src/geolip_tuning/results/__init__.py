"""A sweep's results: the leaderboard, an ablation's effects, and their tables."""
