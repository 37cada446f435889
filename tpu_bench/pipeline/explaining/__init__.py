"""`explain`, `tune` and `repro`, and a stage's `--explain`."""
