"""The Model tab, and drift over a whole model."""
