"""The Metrics tab gives the numbers."""
