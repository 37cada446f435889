"""Files, text, the machine, and secrets."""
