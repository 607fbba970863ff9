"""Makes the project's own leaderboard: the files in results/, and the figures that the docs quote from them."""
