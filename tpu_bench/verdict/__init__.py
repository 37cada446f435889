"""Gates, comparison and statistics, and `judge`: the one function that decides between pass and fail."""
