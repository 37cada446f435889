"""Metric files and trainer logs."""
