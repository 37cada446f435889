"""One small module a command: `add_flags(parser)`, and `main(args)`, which returns the exit code."""
