"""The code that runs in a toolchain's own Python. It needs only the standard library, NumPy and its runtime."""
