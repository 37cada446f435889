"""Runs Steps as supervised child processes. It knows nothing about models."""
