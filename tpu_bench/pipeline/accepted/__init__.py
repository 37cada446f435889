"""For each row, the result that the team stands by. It moves only on purpose."""
