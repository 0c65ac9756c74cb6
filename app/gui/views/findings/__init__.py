"""The Findings tab says why a result is wrong."""
