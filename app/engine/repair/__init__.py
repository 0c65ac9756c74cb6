"""Searches small edits for one that makes a kernel right, and proves it."""
