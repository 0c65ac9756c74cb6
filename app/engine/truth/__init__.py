"""What the right answer is, and how far rounding alone may take a result from it."""
