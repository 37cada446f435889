"""The `tpu_perf` names that a zoo's `harness` and `dataset` packages import, and the steps that call them."""
