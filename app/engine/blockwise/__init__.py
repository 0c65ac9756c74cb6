"""The truth of a large case, taken a block of rows at a time."""
