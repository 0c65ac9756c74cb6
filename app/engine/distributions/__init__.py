"""Judges a kernel that has a generator of its own, by the distribution of its results."""
