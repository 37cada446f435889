"""`bisect`: finds the first release or commit of a toolchain that makes a model worse."""

BISECTIONS = ".tpu-bench/bisect"  # in an outdir. Each has an outdir of its own there, so the history sees none of it
