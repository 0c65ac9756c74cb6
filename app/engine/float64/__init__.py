"""Runs calls in float64: the reference for the truth and its noise, and a candidate for its logic and its rounding."""
