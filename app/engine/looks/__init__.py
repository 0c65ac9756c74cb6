"""Answers looks at a finished run. Its tensors stay where they are."""
