"""The Compare tab shows what changed between two runs."""
