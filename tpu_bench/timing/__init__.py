"""Timing: a fresh process is one independent sample, and its rounds are not."""
