"""Load tests of LLM servers."""
