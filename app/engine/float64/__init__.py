"""The truth, which is the reference in float64, and how far rounding alone may take a result from it."""
