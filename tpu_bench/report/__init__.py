"""Results and progress, for people and for other programs."""
