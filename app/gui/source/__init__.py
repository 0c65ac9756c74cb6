"""The Source tab, and what ties an element to its program and line."""
