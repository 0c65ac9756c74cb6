"""Catches what no comparison of values can: unwritten memory, stray accesses, results that vary."""
