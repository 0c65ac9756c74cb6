"""Finds why a candidate fails, from patterns in its result and experiments on it. See docs/findings.md."""
