"""Finds the choices of a reference that rounding could turn, and the truth that makes them as a candidate does."""
