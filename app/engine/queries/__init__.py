"""Answers what the window asks of a finished run. Its tensors stay where they are."""
