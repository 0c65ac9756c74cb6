"""Contracts of the gallery's faulty kernels."""
