"""Finds the lines that a wrong result comes from, and reads the values inside a kernel."""
