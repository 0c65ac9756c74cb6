"""The functions for scripts and tests. They run in the caller's process."""
