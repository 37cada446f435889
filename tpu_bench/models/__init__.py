"""Models as files and as loaded Sessions: reading them, fixing their shapes, and counting their operations."""
