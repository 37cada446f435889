"""Finds out which files a step depends on, by watching it run."""
