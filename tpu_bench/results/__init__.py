"""What was measured and what was owed: rows, metrics, runs, and the history that keeps them."""
