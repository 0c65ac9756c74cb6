"""Launches a Triton kernel in float64, with no change to its source."""
