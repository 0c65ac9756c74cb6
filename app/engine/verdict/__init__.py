"""Turns each rule into a limit on every element, and judges a run by it."""
