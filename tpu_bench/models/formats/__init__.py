"""Reads what a model file holds without loading it. Planning does this, so it takes only the standard library."""
