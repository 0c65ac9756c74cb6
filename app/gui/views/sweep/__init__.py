"""The Sweep tab finds the cases that fail."""
