"""What was measured, and the statistics of it."""
