"""Contracts of the gallery's right but awkward kernels."""
