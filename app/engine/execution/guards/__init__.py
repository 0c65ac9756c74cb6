"""Catches what no comparison of values can: unwritten memory, stray accesses, late streams."""
