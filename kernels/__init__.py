"""Optimized versions of the ops in kernelscope.references, name for name."""
