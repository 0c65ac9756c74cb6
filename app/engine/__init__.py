"""Loads ops, makes inputs, runs each side and compares the results. No Qt."""
