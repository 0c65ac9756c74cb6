"""The Suite tab, which is in the bottom dock and not among the views of a run."""
