"""Makes the toolchains that a root names, and finds out what they hold."""
